"""Word error rate, perplexity, the quality of confidences, and how far to trust a difference."""
