"""CNTK 2.7's Python API, compiled by Reknit."""
