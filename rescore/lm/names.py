"""What `--lm` can name."""

import os
from dataclasses import dataclass
from pathlib import Path

PRETRAINED = "hf:"


@dataclass(frozen=True)
class Pretrained:
    """A causal model for `transformers`: a folder, or a name on the Hugging Face hub."""

    source: Path | str

    def __str__(self) -> str:
        return f"{PRETRAINED}{self.source}"

    def resolve(self) -> "Pretrained":
        return Pretrained(self.source.resolve()) if isinstance(self.source, Path) else self


ModelName = Path | Pretrained


def model_name(text: str, folder: Path = Path()) -> ModelName:
    """Paths are relative to `folder`."""
    if not text.lower().startswith(PRETRAINED):
        return folder / text
    source = text[len(PRETRAINED) :]
    local = folder / os.path.expanduser(source)  # noqa: PTH111 (Path's raises for a stranger)
    is_local = local.exists() or source.startswith((".", "/", "~"))
    return Pretrained(local if is_local else source)
