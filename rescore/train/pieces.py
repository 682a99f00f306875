"""Choosing the subwords or characters of a text, and spelling the text in them."""

import io
import math
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from rescore.lm.interface import END, UNKNOWN, WordTable
from rescore.lm.pieces import LONGEST_PIECE, RESERVED, WORD_END, fewest_pieces
from rescore.text.characters import is_unspaced
from rescore.text.normalize import lower_case
from rescore.train.corpus import Corpus, in_chunks, stored
from rescore.utils.arrays import ranges
from rescore.utils.errors import InputError

_PIECES_PER_ROOT_OF_TOKENS = 2
_FEWEST_USES = 5
_STRAY_CAPITALS = 0.005  # English prose has about 0.03
_LONGEST_WORD = 1000  # among those that SentencePiece learns from


def in_usual_case(corpus: Corpus) -> Corpus:
    """The corpus in one letter case, if it has only stray letters of the other.

    Otherwise any word could be spelled in those.
    """
    pairs = list(zip(corpus.words[2:], corpus.counts()[2:].tolist(), strict=True))
    upper, lower = (
        sum(count * sum(map(is_of_case, word)) for word, count in pairs)
        for is_of_case in (str.isupper, str.islower)
    )
    if upper > lower > 0:
        return corpus.respelled(str.upper)
    return corpus.respelled(lower_case) if 0 < upper < _STRAY_CAPITALS * lower else corpus


def choose_pieces(corpus: Corpus, unit: str, subwords: int | None = None) -> list[str]:
    """A vocabulary of pieces: each character, within a word and ending one; then any subwords."""
    alphabet = sorted(set("".join(corpus.words[2:])))
    # Where spaces are optional, a model of characters must not learn where this text has them.
    within = [letter for letter in alphabet if unit == "subword" or not is_unspaced(letter)]
    pieces = [*within, *(letter + WORD_END for letter in alphabet)]
    if unit == "subword" and alphabet:
        subwords = subwords or round(_PIECES_PER_ROOT_OF_TOKENS * math.sqrt(len(corpus.tokens)))
        try:
            candidates = _byte_pairs(corpus, subwords + len(alphabet) + 2)
        except RuntimeError as error:
            raise InputError(
                "no subwords can be learned from this text; try --unit char"
            ) from error
        pieces += _in_use(corpus, set(pieces), candidates)
    return [piece for piece in dict.fromkeys(pieces) if piece not in RESERVED]


def in_pieces(corpus: Corpus, pieces: list[str]) -> Corpus:
    """The corpus with each word spelled in the fewest of these pieces."""
    table, is_piece = WordTable(), set(pieces).__contains__
    table.add(pieces)
    spelled = [[END], [UNKNOWN]]
    spelled += (table.add(fewest_pieces(word, is_piece)) for word in corpus.words[2:])
    lengths = np.array([len(each) for each in spelled])
    firsts, joined = np.cumsum(lengths) - lengths, np.concatenate(spelled)
    tokens = stored(joined[ranges(firsts[x], lengths[x])] for x in in_chunks(corpus.tokens))
    return Corpus(table.spellings, tokens, replace(corpus.form, in_pieces=True))


def _in_use(corpus: Corpus, letters: set[str], candidates: list[str]) -> list[str]:
    """A subword that is seldom used cannot be learned, so it gives way to shorter ones."""
    allowed, counts = {*letters, *candidates}, corpus.counts().tolist()
    spelled: dict[int, list[str]] = {}
    pending = list(range(2, len(corpus.words)))
    uses: Counter[str] = Counter()
    while pending:
        for word in pending:
            for piece in spelled.get(word, ()):
                uses[piece] -= counts[word]
            spelled[word] = fewest_pieces(corpus.words[word], allowed.__contains__)
            for piece in spelled[word]:
                uses[piece] += counts[word]
        rare = {piece for piece in allowed - letters if 0 < uses[piece] < _FEWEST_USES}
        allowed -= rare
        pending = [word for word, pieces in spelled.items() if not rare.isdisjoint(pieces)]
    return [piece for piece in candidates if uses[piece]]


def _byte_pairs(corpus: Corpus, size: int) -> list[str]:
    import sentencepiece

    counts = zip(corpus.words[2:], corpus.counts()[2:].tolist(), strict=True)
    model = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "counts.tsv")
        lines = (f"{word[:_LONGEST_WORD]}\t{max(count, 1)}\n" for word, count in counts)
        table.write_text("".join(lines), encoding="utf-8")
        sentencepiece.SentencePieceTrainer.train(
            input=[table],
            input_format="tsv",
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            max_sentencepiece_length=LONGEST_PIECE,
            normalization_rule_name="identity",
            split_by_unicode_script=False,
            treat_whitespace_as_suffix=True,
            bos_id=-1,
            eos_id=-1,
            minloglevel=2,
        )
    chosen = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [piece for piece in map(chosen.id_to_piece, range(len(chosen))) if piece != WORD_END]
