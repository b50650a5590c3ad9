"""What CNTK's tutorials import from its test package."""
