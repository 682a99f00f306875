"""The one representation of what a recogniser considered, and the algorithms on it."""
