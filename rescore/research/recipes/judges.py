"""Choosing sentences, and judging generated ones with classifiers that the model never saw."""

import random
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import ClassVar

from rescore.formats.json_values import write_json
from rescore.lm.names import Pretrained
from rescore.text.sentences import read_sentences
from rescore.utils.errors import InputError, name_some
from rescore.utils.reading import read_lines
from rescore.utils.writing import write_text

_TENSES = ("future", "past", "present")
_OF_TAG = {"VBD": "past", "VBZ": "present", "VBP": "present"}
_OF_WORD = dict.fromkeys(("will", "'ll", "wo", "won't", "shall"), "future")
# The lexicon has each word's commonest tag: "love" is a noun, and "made" a participle.
_AFTER_SUBJECT = {"VBN": "past", "VB": "present", "NN": "present"}
_SUBJECTS = frozenset({"i", "we", "they", "he", "she"})
_AUXILIARIES = frozenset({"do", "does", "did", "have", "has", "had"})
_BEFORE_IS = frozenset({"it", "that", "there", "he", "she", "what", "here"})

_BATCH = 32


@dataclass(frozen=True)
class Judge:
    """A pretrained classifier whose labels are the values, or else the tagger of tenses."""

    classifier: Pretrained | None = None

    # Steps run in threads, and these libraries load their parts without a lock.
    _lock: ClassVar = threading.Lock()

    def check_installed(self) -> None:
        """Refuses a judge whose package is missing, before any training."""
        if not find_spec(package := "transformers" if self.classifier else "textblob"):
            raise InputError(f"the recipe's judge needs the package `{package}`; install it")

    def labels(self, sentences: Sequence[str], expected: Sequence[str] = ()) -> list[str | None]:
        """Each sentence's value, or None. A judge that never gives one `expected` is refused."""
        with self._lock:
            if self.classifier:
                return _classified(self.classifier, sentences, expected)
            _check_values("the tagger", _TENSES, expected)
            return [tense_of(sentence.split()) for sentence in sentences]


def _classified(
    name: Pretrained, sentences: Sequence[str], expected: Sequence[str]
) -> list[str | None]:
    import transformers

    from rescore.lm.pretrained.loading import require_safetensors

    try:
        require_safetensors(name)
        classify = transformers.pipeline(
            "text-classification",
            str(name.source),
            device="cpu",
            trust_remote_code=False,
            model_kwargs={"use_safetensors": True},
        )
    except Exception as error:  # the hub, each architecture and each file format raise their own
        raise InputError(f"cannot load {name}: {' '.join(str(error).split())[:300]}") from error
    _check_values(name, [x.lower() for x in classify.model.config.id2label.values()], expected)
    distinct = sorted(dict.fromkeys(sentences), key=len)  # so that there is little padding
    found = classify(distinct, batch_size=_BATCH, truncation=True)
    labels = {sentence: x["label"].lower() for sentence, x in zip(distinct, found, strict=True)}
    return [labels[sentence] for sentence in sentences]


def _check_values(judge: object, known: Sequence[str], expected: Sequence[str]) -> None:
    if strangers := [value for value in expected if value not in known]:
        raise InputError(f"{judge} gives {name_some(list(known))}, never {name_some(strangers)}")


def tense_of(words: Sequence[str]) -> str | None:
    """The tense of an English sentence. None unless it has finite verbs, and they agree."""
    found = set(_tenses(words))
    return found.pop() if len(found) == 1 else None


def _tenses(words: Sequence[str]) -> Iterator[str]:
    from textblob.en import parser

    tagged = parser.find_tags([word.lower() for word in words])
    previous, is_inverted = ("", ""), False
    for word, tag in tagged:
        if tense := _OF_WORD.get(word) or _OF_TAG.get(tag):
            yield tense
        elif word == "'s" and previous[0] in _BEFORE_IS:
            yield "present"
        elif previous[0] in _SUBJECTS and not is_inverted and tag in _AFTER_SUBJECT:
            yield _AFTER_SUBJECT[tag]
        if tag != "RB":  # an adverb may come between
            is_inverted = previous[1] == "MD" or previous[0] in _AUXILIARIES
            previous = word, tag


def write_sentences(count: int, paths: Sequence[Path], output: Path) -> None:
    """Writes a seeded sample of the files' sentences."""
    with write_text(output) as file:
        file.writelines(f"{sentence}\n" for sentence in _some(_lines(paths), count))


def write_labelled(values: Sequence[str], count: int, paths: Sequence[Path], output: Path) -> None:
    """Writes `count` labelled sentences of each value, from a file for each."""
    _write_some({x: _lines([path]) for x, path in zip(values, paths, strict=True)}, count, output)


def write_model_labelled(judge: Judge, count: int, paths: Sequence[Path], output: Path) -> None:
    """Writes `count` sentences of each value, as the judge labels them."""
    sentences, groups = _lines(paths), defaultdict(list)
    for value, sentence in zip(judge.labels(sentences), sentences, strict=True):
        if value:
            groups[value].append(sentence)
    _write_some(groups, count, output)


def write_figures(judge: Judge, paths: Sequence[Path], output: Path) -> None:
    """Writes how accurate and varied generated sentences are, as JSON.

    The first file is from `sample --vary`, and the others are the training text.
    """
    draws = read_draws(paths[0])
    asked, sentences = zip(*(pair for draw in draws for pair in draw.items()), strict=True)
    judged, seen = judge.labels(sentences, list(draws[0])), set(_lines(paths[1:]))
    firsts, seconds, *_ = zip(*(draw.values() for draw in draws), strict=True)
    shares = {
        "accuracy": fmean(x == y for x, y in zip(asked, judged, strict=True)),
        "distinct": len(set(sentences)) / len(sentences),
        "new": fmean(sentence not in seen for sentence in sentences),
        "overlap": fmean(map(_overlap, firsts, seconds)),
        "overlap by chance": fmean(map(_overlap, firsts, seconds[1:])),
    }
    write_json({name: 100 * share for name, share in shares.items()}, output)


def read_draws(path: Path) -> list[dict[str, str]]:
    """Reads the output of `sample --vary`: for each z, the sentence of each value."""
    draws: list[dict[str, str]] = []
    for _, line in read_lines(path):
        value, sentence = line.split("\t")
        if not draws or value in draws[-1]:
            draws.append({})
        draws[-1][value] = sentence
    return draws


def _overlap(one: str, other: str) -> float:
    """Jaccard's index of their words. Punctuation does not count."""
    first, second = ({x for x in y.split() if any(map(str.isalnum, x))} for y in (one, other))
    return len(first & second) / max(len(first | second), 1)


def _lines(paths: Sequence[Path]) -> list[str]:
    return [" ".join(words) for path in paths for words in read_sentences(path) if words]


def _write_some(groups: Mapping[str, list[str]], count: int, output: Path) -> None:
    with write_text(output) as file:
        for value, sentences in groups.items():
            file.writelines(f"{value}\t{sentence}\n" for sentence in _some(sentences, count))


def _some(sentences: list[str], count: int) -> list[str]:
    return random.Random(0).sample(sentences, min(count, len(sentences)))
