"""Results as records for JSON, as text for the terminal, and as HTML."""
