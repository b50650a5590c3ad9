"""A small tensor compiler for batches of sequences. It knows nothing of CNTK."""
