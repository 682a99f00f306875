"""The second pass of a speech recogniser.

The command line and the names in `__all__` are the public interface. The modules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rescore.api import InputError, PluginModel, Recording, Rescorer, Result
else:

    def __getattr__(name):
        """The API loads NumPy, which `rescore --help` must not wait for."""
        if name not in __all__:
            raise AttributeError(f"module 'rescore' has no attribute {name!r}")
        return getattr(import_module("rescore.api"), name)

    def __dir__():
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"
__all__ = ["InputError", "PluginModel", "Recording", "Rescorer", "Result", "__version__"]
