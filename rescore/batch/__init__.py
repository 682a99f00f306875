"""A whole run on speech or text: blocks, workers, resuming and totals."""
