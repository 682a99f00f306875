"""The second pass of a speech recogniser.

The command line is the public interface. The modules of this package are internal.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
