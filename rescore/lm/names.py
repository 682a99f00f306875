"""What `--lm` can name, and where and in what form a model is loaded."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from rescore.parallel.executor import WHOLE, Shards
from rescore.utils import bundled, plugins
from rescore.utils.options import STRING

PRETRAINED = "hf:"
OF_CORRECTIONS = "references.bin"  # ends the name of the model that `learn` makes
UNSEEN_WORDS = 100_000  # that no model names, and that share `<unk>`


@dataclass(frozen=True)
class Pretrained:
    """A model for `transformers`: a folder, or a name on the Hugging Face hub."""

    source: Path | str

    def __str__(self) -> str:
        return f"{PRETRAINED}{self.source}"

    def resolve(self) -> "Pretrained":
        """The same model, with any folder made absolute."""
        return Pretrained(self.source.resolve()) if isinstance(self.source, Path) else self


@dataclass(frozen=True)
class Plugin:
    """Another package's model, as `plugin:source`."""

    plugin: str
    source: Path | str

    def __str__(self) -> str:
        return f"{self.plugin}:{self.source}"

    def resolve(self) -> "Plugin":
        """The same model, with any path made absolute."""
        return (
            replace(self, source=self.source.resolve()) if isinstance(self.source, Path) else self
        )


ModelName = Path | Pretrained | Plugin


def model_name(text: str, folder: Path = Path()) -> ModelName:
    """Parses what `--lm` takes: `hf:NAME`, `PLUGIN:SOURCE` or a path, relative to `folder`."""
    prefix, colon, source = text.partition(":")
    if prefix.lower() + colon == PRETRAINED:
        return Pretrained(_source(source, folder))
    if colon and prefix.lower() in plugins.installed(plugins.MODELS):
        return Plugin(prefix.lower(), source and _source(source, folder))
    return model_path(text, folder)


def model_path(text: str, folder: Path = Path()) -> Path:
    """The file that a path names, relative to `folder`, or that `bundled:NAME` does."""
    if text.lower().startswith(bundled.PREFIX):
        return bundled.MODELS / text[len(bundled.PREFIX) :]
    return folder / text


def recogniser_name(text: str, folder: Path = Path()) -> Pretrained:
    """What `--asr` names, with or without `hf:`. A path is relative to `folder`."""
    return Pretrained(_source(text.removeprefix(PRETRAINED), folder))


def _source(source: str, folder: Path) -> Path | str:
    local = folder / os.path.expanduser(source)  # noqa: PTH111 (Path's raises for a stranger)
    is_local = local.exists() or source.startswith((".", "/", "~"))
    return local if is_local else source


MODEL = replace(STRING, wanted="a path", convert=model_name, metavar="MODEL")
MODEL_FILE = replace(MODEL, convert=model_path)
RECOGNISER = replace(MODEL, wanted="a name or a path", convert=recogniser_name)


@dataclass(frozen=True)
class Placement:
    """Where and how a network is loaded: its device, its precision and this rank's rows."""

    device: str = "cpu"
    precision: str = "fp32"  # of recurrent matrices, and all those of a pretrained model
    shards: Shards = WHOLE
    avoids_torch: bool = False  # for a network that `light.py` can score


ON_CPU = Placement()
