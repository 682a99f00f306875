"""Work in several processes. Importing `collectives` or `ranks` loads torch."""
