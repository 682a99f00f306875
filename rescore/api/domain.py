"""The n-gram model that `--text` adds to a config, in a temporary file.

That of a long text is also kept in the user's cache, so that the next run only hashes the text.
"""

import json
import logging
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path

from rescore import __version__
from rescore.api.options.common import DomainOptions
from rescore.config import Config
from rescore.formats.references import read_prose, transcript_files
from rescore.text.normalize import RULES_VERSION
from rescore.train.corpus import Corpus, read_corpus
from rescore.train.domain import count_words, domain_share, without_references, write_corpus_model
from rescore.utils.cache import Cache
from rescore.utils.digests import file_digest, json_digest
from rescore.utils.reading import errors_naming
from rescore.utils.scratch import is_scratch, scratch_folder
from rescore.utils.writing import is_stream, write_text

logger = logging.getLogger(__name__)

_FEWEST_WORDS_CACHED = 100_000  # fewer take under a second
_LIBRARIES = ("num2words", "numpy", "regex", "srt")  # which may read or count differently one day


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
    config: Config, options: DomainOptions, references: Iterable[Sequence[str]], threads: int = 1
) -> Iterator[HeldOutDomain]:
    """Adds a model of any `--text` that was trained without the `references`.

    Tuning would give too much weight to a model that had seen them.
    """
    if not options.text:
        yield HeldOutDomain(config)
        return
    with scratch_folder() as folder:
        text = _Text(options.text, [list(x) for x in references], config.unit, folder, threads)
        words, rest = text.sizes()
        model, whole = text.whole_model(), None
        if rest < words:
            message = "%d words of --text repeat the references, and have no say in the weights"
            logger.info(message, words - rest)
            whole = model, domain_share(words)
        held_out = None if not rest else text.held_out_model() if whole else model
        del text  # its words need not stay in memory for the run
        if held_out:
            config = config.with_model_added(held_out, domain_share(rest))
        yield HeldOutDomain(config, held_out, whole)


class _Text:
    """What is made of `--text`. Its files are read only for what the cache lacks."""

    def __init__(
        self,
        paths: Sequence[Path],
        references: list[list[str]],
        unit: str,
        folder: Path,
        threads: int,
    ) -> None:
        self._inputs = [(x, transcript_files(x) if x.is_dir() else [x]) for x in paths]
        self._references, self._unit, self._folder, self._threads = (
            references,
            unit,
            folder,
            threads,
        )
        self._cache = Cache.of("text-models")
        self._digest = self._content_digest() if self._cache else None

    def sizes(self) -> list[int]:
        """The number of its words, and of those that the references lack."""

        def write(path: Path) -> None:
            sizes = [count_words(x) if x else 0 for x in (self._corpus, self._held_out)]
            path.write_text(json.dumps(sizes))

        return list(json.loads(self._made("sizes.json", self._references, write).read_text()))

    def whole_model(self) -> Path:
        """The model of all of it."""
        return self._made("text.bin", self._unit, lambda path: self._write(self._corpus, path))

    def held_out_model(self) -> Path:
        """The model of what the references lack, which must be something."""
        settings = self._unit, self._references
        return self._made("rest.bin", settings, lambda path: self._write(self._held_out, path))

    def _write(self, corpus: Corpus | None, path: Path) -> None:
        assert corpus
        write_corpus_model(corpus, self._unit, path, self._threads)

    def _made(self, name: str, settings: object, write: Callable[[Path], None]) -> Path:
        """A file from the cache, or else from `write`. It depends on the text and `settings`."""
        path = self._folder / name
        if not (self._cache and self._digest):
            write(path)
            return path
        key = json_digest([_code_digest(), self._digest, name, settings])
        if not self._cache.fetch(key, path):
            write(path)
            if self._is_cached:
                self._cache.store(key, path)
        return path

    @cached_property
    def _is_cached(self) -> bool:
        """A text that changed while it was read may not be the one that was hashed."""
        is_long = count_words(self._corpus) >= _FEWEST_WORDS_CACHED
        return is_long and self._content_digest() == self._digest

    @cached_property
    def _corpus(self) -> Corpus:
        with scratch_folder() as folder, ExitStack() as stack:
            copies = [folder / str(at) for at in range(len(self._inputs))]
            for (path, files), copy in zip(self._inputs, copies, strict=True):
                with write_text(copy) as prose:  # without any ids, times and markup
                    prose.writelines(f"{line}\n" for file in files for line in read_prose(file))
                stack.enter_context(errors_naming(path, copy))
            return read_corpus(copies, RULES_VERSION)

    @cached_property
    def _held_out(self) -> Corpus | None:
        return without_references(self._corpus, self._references)

    def _content_digest(self) -> str | None:
        """None if any of it came from a pipe or from memory, and so must leave no trace."""
        if any(is_stream(x) or is_scratch(x) for _, files in self._inputs for x in files):
            return None
        try:
            # A file's suffixes bear on how it is read.
            return json_digest(
                [[(x.suffixes[-2:], file_digest(x)) for x in y] for _, y in self._inputs]
            )
        except OSError:  # reading it will say why
            return None


@cache
def _code_digest() -> str:
    """Of all the source, and so of the versions of formats and rules, whatever the release says."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    versions = [unicodedata.unidata_version, *map(metadata.version, _LIBRARIES)]
    return json_digest([__version__, *versions, *map(file_digest, sources)])
