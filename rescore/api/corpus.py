"""Reading the training text that the options describe."""

from pathlib import Path
from typing import NamedTuple

from rescore.api.options.training import TextOptions
from rescore.lm.model_file import has_checksum, stored_kind, stored_rules
from rescore.text.normalize import RULES_VERSION, as_typed
from rescore.text.sentences import read_sentences
from rescore.train.corpus import Corpus, read_corpus
from rescore.utils.errors import InputError, UsageError


class TextRules(NamedTuple):
    """How training text is normalised."""

    version: int  # of `--normalize`, or 0
    as_typed: bool  # whether typeset marks become typed ones


def rules_for(options: TextOptions, *earlier: Path) -> TextRules:
    """The rules for the options. A run that left `earlier` files keeps those it began with."""
    version = next(filter(None, map(stored_rules, earlier)), RULES_VERSION)
    # Runs kept their text's marks until their files had checksums.
    keeps_marks = any(stored_kind(path) and not has_checksum(path) for path in earlier)
    return TextRules(version * options.normalize, not keeps_marks)


def in_words(options: TextOptions, rules: TextRules) -> Corpus:
    """Reads the training text as a corpus of words."""
    if options.subwords and options.unit != "subword":
        raise UsageError("--subwords needs --unit subword.")
    return read_corpus(options.texts, rules.version, options.vocab, keeps_marks=not rules.as_typed)


def in_units(corpus: Corpus, options: TextOptions) -> Corpus:
    """Splits a corpus of words into subwords or characters, if `--unit` asks for that."""
    if options.unit is None or options.unit == "word":
        return corpus
    from rescore.train.pieces import choose_pieces, in_pieces, in_usual_case

    corpus = in_usual_case(corpus)
    return in_pieces(corpus, choose_pieces(corpus, options.unit, options.subwords))


def held_out(path: Path, rules: TextRules) -> list[list[str]]:
    """The words of each validation sentence. An empty list ends a document."""
    spell = as_typed if rules.as_typed else str
    sentences = [list(map(spell, each)) for each in read_sentences(path, rules.version)]
    if not any(sentences):
        raise InputError("the file has no words", path)
    return sentences
