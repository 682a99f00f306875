"""What is not about speech: files, errors, arrays and options."""
