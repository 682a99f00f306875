"""The n-gram model that `--text` adds to a config, in a temporary file."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rescore.api.options.common import DomainOptions
from rescore.config import Config
from rescore.formats.references import read_prose
from rescore.train.domain import without_references, write_domain_model
from rescore.utils.reading import errors_naming
from rescore.utils.scratch import scratch_folder
from rescore.utils.writing import write_text


@dataclass(frozen=True)
class HeldOutDomain:
    """A config whose model of `--text` has not seen some references."""

    config: Config
    held_out: Path | None = None  # that model, unless the references are all of the text
    whole: tuple[Path, float] | None = None  # where they overlap it: a model of all, and its share

    def with_whole_text(self, tuned: Config) -> Config:
        """The same weights, with the model of all the text."""
        if not self.whole:
            return tuned
        if not self.held_out:
            return tuned.with_model_added(*self.whole)
        models = (self.whole[0] if x == self.held_out else x for x in tuned.models)
        return replace(tuned, models=tuple(models))


@contextmanager
def with_held_out_domain(
    config: Config, options: DomainOptions, references: Iterable[Sequence[str]]
) -> Iterator[HeldOutDomain]:
    """Adds a model of any `--text` that was trained without the `references`.

    Tuning would give too much weight to a model that had seen them.
    """
    if not options.text:
        yield HeldOutDomain(config)
        return
    with scratch_folder() as folder, ExitStack() as stack:
        texts = [
            stack.enter_context(_as_prose(x, folder / str(at))) for at, x in enumerate(options.text)
        ]
        rest, model, whole = without_references(texts, references, folder / "rest.txt"), None, None
        if rest != texts:
            whole = folder / "text.bin", write_domain_model(texts, config.unit, folder / "text.bin")
        if rest:
            model = folder / ("rest.bin" if whole else "text.bin")
            config = config.with_model_added(model, write_domain_model(rest, config.unit, model))
        yield HeldOutDomain(config, model, whole)


@contextmanager
def _as_prose(path: Path, copy: Path) -> Iterator[Path]:
    """A copy of a text without any ids, times and markup."""
    with write_text(copy) as text:
        text.writelines(f"{line}\n" for line in read_prose(path))
    with errors_naming(path, copy):
        yield copy
