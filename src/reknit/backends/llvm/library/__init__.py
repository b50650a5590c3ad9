"""The generated code that all programs share: threads, memory, layouts and the matrix product."""
