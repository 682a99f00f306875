"""The JSON that recognisers and services write for a whole recording. It is only read."""
