"""Reading the training text that the options describe."""

from pathlib import Path

from rescore.api.options.training import TextOptions
from rescore.errors import InputError, UsageError
from rescore.lm.stored_kind import stored_rules
from rescore.text.normalize import RULES_VERSION, as_typed
from rescore.text.sentences import read_sentences
from rescore.train.corpus import Corpus, read_corpus


def rules_for(options: TextOptions, *earlier: Path) -> int:
    """The version of the `--normalize` rules. A run that left `earlier` files keeps its own."""
    if not options.normalize:
        return 0
    return next(filter(None, map(stored_rules, earlier)), RULES_VERSION)


def in_words(options: TextOptions, rules_version: int) -> Corpus:
    if options.subwords and options.unit != "subword":
        raise UsageError("--subwords needs --unit subword.")
    return read_corpus(options.texts, rules_version, options.vocab)


def in_units(corpus: Corpus, options: TextOptions) -> Corpus:
    if options.unit is None or options.unit == "word":
        return corpus
    from rescore.train.pieces import choose_pieces, in_pieces, in_usual_case

    corpus = in_usual_case(corpus)
    return in_pieces(corpus, choose_pieces(corpus, options.unit, options.subwords))


def held_out(path: Path, rules_version: int) -> list[list[str]]:
    sentences = [list(map(as_typed, x)) for x in read_sentences(path, rules_version)]
    if not any(sentences):
        raise InputError("the file has no words", path)
    return sentences
