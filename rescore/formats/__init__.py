"""File formats. Signs and log bases are converted here, and `table` lists the formats."""
