"""Words as people write them, and words as language models count them."""
