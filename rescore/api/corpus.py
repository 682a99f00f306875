"""Reading the training text that the options describe."""

from pathlib import Path

from rescore.api.options.training import TextOptions
from rescore.errors import InputError, UsageError
from rescore.text.sentences import read_sentences
from rescore.text.typography import as_typed
from rescore.train.corpus import Corpus, read_corpus


def in_words(options: TextOptions) -> Corpus:
    if options.subwords and options.unit != "subword":
        raise UsageError("--subwords needs --unit subword.")
    return read_corpus(options.texts, prose=options.normalize, vocabulary=options.vocab)


def in_units(corpus: Corpus, options: TextOptions) -> Corpus:
    if options.unit is None or options.unit == "word":
        return corpus
    from rescore.train.pieces import choose_pieces, in_pieces, in_usual_case

    corpus = in_usual_case(corpus)
    return in_pieces(corpus, choose_pieces(corpus, options.unit, options.subwords))


def held_out(path: Path, options: TextOptions) -> list[list[str]]:
    sentences = [list(map(as_typed, x)) for x in read_sentences(path, prose=options.normalize)]
    if not any(sentences):
        raise InputError("the file has no words", path)
    return sentences
