"""The flags that say how training text is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rescore.cli.flags import Flags, flag
from rescore.cli.options import PATH
from rescore.errors import InputError

if TYPE_CHECKING:
    from rescore.train.corpus import Corpus

texts_argument = click.argument("texts", metavar="TEXT...", nargs=-1, required=True, type=PATH)
model_option = click.option("-o", "--output", required=True, type=PATH, help="The model to write.")
valid_option = click.option(
    "--valid", required=True, type=PATH, help="Held-out text, which steers the training."
)


@dataclass
class TextFlags(Flags):
    normalize: bool = flag(
        "--normalize",
        default=False,
        is_flag=True,
        help="The text is raw prose: split it into sentences, lower its case and drop its "
        "punctuation. The model keeps these rules.",
    )
    vocab: Path | None = flag(
        "--vocab", type=PATH, help="A fixed vocabulary, a word on each line. Other words are <unk>."
    )
    unit: str | None = flag(
        "--unit",
        type=click.Choice(("word", "subword", "char"), case_sensitive=False),
        help="What the model predicts. Pieces of words can spell any word.  [default: word]",
    )
    subwords: int | None = flag(
        "--subwords",
        type=click.IntRange(1, 1_000_000),
        help="How many subwords to learn.  [default: suited to the text's size]",
    )

    def words(self, texts: Sequence[Path]) -> "Corpus":
        from rescore.train.corpus import read_corpus

        if self.subwords and self.unit != "subword":
            raise click.UsageError("--subwords needs --unit subword.")
        return read_corpus(texts, prose=self.normalize, vocabulary=self.vocab)

    def in_units(self, corpus: "Corpus") -> "Corpus":
        if self.unit in (None, "word"):
            return corpus
        from rescore.train.pieces import choose_pieces, in_pieces, in_usual_case

        corpus = in_usual_case(corpus)
        return in_pieces(corpus, choose_pieces(corpus, str(self.unit), self.subwords))

    def held_out(self, path: Path) -> list[list[str]]:
        from rescore.text.sentences import read_sentences

        sentences = list(read_sentences(path, prose=self.normalize))
        if not any(sentences):
            raise InputError("the file has no words", path)
        return sentences
