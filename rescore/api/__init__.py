"""Rescoring on demand, for Python programs and for the live stage."""

import logging

from rescore.api.rescorer import Recording, Rescorer
from rescore.api.results import Result
from rescore.errors import InputError
from rescore.lm.plugin import PluginModel

__all__ = ["InputError", "PluginModel", "Recording", "Rescorer", "Result"]

# Without a handler, Python would print our warnings.
logging.getLogger("rescore").addHandler(logging.NullHandler())
