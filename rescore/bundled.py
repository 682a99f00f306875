"""The models and samples that come with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel holds them inside the package; a checkout, beside it.
_ROOT = _PACKAGE if (_PACKAGE / "models").is_dir() else _PACKAGE.parent

CONFIG = _ROOT / "models" / "english.toml"
SAMPLES = _ROOT / "lattices"
