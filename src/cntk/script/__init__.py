"""Text to graph: config files, BrainScript, NDL and MEL."""
