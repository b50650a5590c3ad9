"""The generators of a program's own code: one function for each step."""
