"""A function for each command, `Rescorer`, and the live stage."""

import logging

# Without a handler, Python would print our warnings.
logging.getLogger("rescore").addHandler(logging.NullHandler())
