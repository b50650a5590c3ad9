"""NDL, CNTK's first language for networks, and MEL, which adds commands that edit models."""
