"""The models and samples that come with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel holds them inside the package; a checkout, beside it.
_ROOT = _PACKAGE if (_PACKAGE / "models").is_dir() else _PACKAGE.parent

MODELS, SAMPLES = _ROOT / "models", _ROOT / "lattices"
CONFIG = MODELS / "default.toml"
PAIR = MODELS / "english.toml"  # with which a run from before progress version 3 ends
PREFIX = "bundled:"  # names a model wherever the package is installed


def holds(path: Path) -> bool:
    """Whether a path, whose folder is resolved, is one of the bundled models or configs.

    A user may keep models of their own in the same folder.
    """
    return path.parent == MODELS.resolve() and path.stem in ("default", "english", "modern")
