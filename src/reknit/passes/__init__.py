"""Transformations and analyses of the IR, shared by the backends."""
