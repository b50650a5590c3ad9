"""BrainScript: a lazy functional language whose values include nodes and networks."""
