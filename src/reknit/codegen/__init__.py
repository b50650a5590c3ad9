"""Writing LLVM functions in Python, and turning them into machine code."""
