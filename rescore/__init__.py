"""The second pass of a speech recogniser.

The command line and the names in `__all__` are the public interface. The modules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from rescore.api.combine import combine
    from rescore.api.convert import convert, info
    from rescore.api.demo import demo
    from rescore.api.kaldi import kaldi
    from rescore.api.learn import learn
    from rescore.api.perplexity import mix, perplexity
    from rescore.api.reproduce import reproduce
    from rescore.api.rescorer import Recording, Rescorer, Result
    from rescore.api.research import classify, neighbours, sample
    from rescore.api.run import run
    from rescore.api.train_controllable import train_controllable
    from rescore.api.train_counts import (
        convert_lm,
        train_classes,
        train_interpolated,
        train_joint,
        train_ngram,
    )
    from rescore.api.train_network import train_conv, train_ensemble, train_feedforward, train_rnn
    from rescore.api.tune import tune
    from rescore.api.wer import wer
    from rescore.formats.ctc.emissions import Emissions
    from rescore.lattice.utterance import Word
    from rescore.lm.plugin import PluginModel
    from rescore.utils.errors import InputError
else:
    _EXPORTS = {
        "api.combine": ("combine",),
        "api.convert": ("convert", "info"),
        "api.demo": ("demo",),
        "api.kaldi": ("kaldi",),
        "api.perplexity": ("mix", "perplexity"),
        "api.reproduce": ("reproduce",),
        "api.rescorer": ("Recording", "Rescorer", "Result"),
        "api.research": ("classify", "neighbours", "sample"),
        "api.run": ("run",),
        "api.train_controllable": ("train_controllable",),
        "api.train_counts": (
            "convert_lm",
            "train_classes",
            "train_interpolated",
            "train_joint",
            "train_ngram",
        ),
        "api.train_network": ("train_conv", "train_ensemble", "train_feedforward", "train_rnn"),
        "api.learn": ("learn",),
        "api.tune": ("tune",),
        "api.wer": ("wer",),
        "formats.ctc.emissions": ("Emissions",),
        "lattice.utterance": ("Word",),
        "lm.plugin": ("PluginModel",),
        "utils.errors": ("InputError",),
    }
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

    def __getattr__(name):
        """Each name is imported when it is first used, so that nobody waits for torch in vain."""
        if name not in _MODULES:
            raise AttributeError(f"module 'rescore' has no attribute {name!r}")
        return getattr(import_module(f"rescore.{_MODULES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "Emissions",
    "InputError",
    "PluginModel",
    "Recording",
    "Rescorer",
    "Result",
    "Word",
    "__version__",
    "classify",
    "combine",
    "convert",
    "convert_lm",
    "demo",
    "info",
    "kaldi",
    "learn",
    "mix",
    "neighbours",
    "perplexity",
    "reproduce",
    "run",
    "sample",
    "train_classes",
    "train_controllable",
    "train_conv",
    "train_ensemble",
    "train_feedforward",
    "train_interpolated",
    "train_joint",
    "train_ngram",
    "train_rnn",
    "tune",
    "wer",
]
