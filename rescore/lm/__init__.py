"""Language models. Each has one operation: it scores a forest of words."""
