"""Back-off n-gram models, and their files."""
