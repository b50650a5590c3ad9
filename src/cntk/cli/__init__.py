"""The `cntk` command."""
