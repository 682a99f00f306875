"""The flags that describe a network and its training. Each overrides the preset."""

import logging
from contextlib import closing
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from rescore.cli.flags import Flags, flag
from rescore.cli.options import COUNT, POSITIVE, Number, device_name, given
from rescore.errors import InputError
from rescore.lm.neural.shape import CELLS, CONV, FEEDFORWARD, OUTPUT_LAYERS, Shape
from rescore.parallel.executor import Layout
from rescore.train.neural.options import PRECISIONS, PRESETS, Options, preset

if TYPE_CHECKING:
    from rescore.lm.neural.model import RnnModel
    from rescore.train.corpus import Corpus

logger = logging.getLogger(__name__)

Values = TypeVar("Values", Shape, Options)

_WIDTH = click.IntRange(1, 16384)
_RATE = Number(0, 1, max_open=True)
_NOT_FOR = {
    "rnn": ("order", "direct", "kernel"),
    FEEDFORWARD: ("cell", "layers", "tied", "weight_dropout", "kernel"),
    CONV: ("cell", "weight_dropout", "order", "direct"),
}


def _choice(name: str, choices: tuple[str, ...], **attributes: Any) -> Any:
    return flag(name, type=click.Choice(choices, case_sensitive=False), **attributes)


@dataclass
class NetworkFlags(Flags):
    preset: str = _choice(
        "--preset",
        PRESETS,
        default="standard",
        help="Sets the flags below to suit the text's size. `best` wants a GPU.",
    )
    cell: str | None = _choice("--cell", CELLS)
    layers: int | None = flag("--layers", type=click.IntRange(1, 16))
    hidden: int | None = flag(
        "--hidden", type=click.IntRange(0, _WIDTH.max), help="Units in each layer."
    )
    order: int | None = flag(
        "--order", type=click.IntRange(2, 64), help="One more than the words that it sees."
    )
    direct: bool | None = flag(
        "--direct/--no-direct", help="Connect the word vectors straight to the output too."
    )
    kernel: int | None = flag("--kernel", type=click.IntRange(2, 64), help="A filter's width.")
    embedding: int | None = flag("--embedding", type=_WIDTH, help="Width of a word vector.")
    tied: bool | None = flag("--tied/--untied", help="Share input and output word vectors.")
    char_cnn: bool | None = flag(
        "--char-cnn/--no-char-cnn", help="Make each input vector from the word's spelling."
    )
    softmax: str | None = _choice("--softmax", OUTPUT_LAYERS, help="The output layer's factoring.")
    min_count: int | None = flag(
        "--min-count", type=COUNT, help="Words seen less often form the rare class."
    )
    epochs: int | None = flag("--epochs", type=COUNT, help="Passes over the text, at most.")
    batch_size: int | None = flag("--batch-size", type=COUNT, help="Passages read side by side.")
    dropout: float | None = flag("--dropout", type=_RATE, help="Of the units between layers.")
    weight_dropout: float | None = flag(
        "--weight-dropout", type=_RATE, help="Of the recurrent weights."
    )
    word_dropout: float | None = flag("--word-dropout", type=_RATE, help="Of whole input words.")
    average: float | None = flag(
        "--average", type=Number(0, 1), help="Average the weights over about this part of the run."
    )
    bptt: int | None = flag("--bptt", type=COUNT, help="Steps that a gradient flows back.")
    learning_rate: float | None = flag("--learning-rate", type=POSITIVE, help="Its peak.")
    weight_decay: float | None = flag("--weight-decay", type=Number(min=0))
    clip: float | None = flag("--clip", type=POSITIVE, help="The largest gradient norm.")
    patience: int | None = flag(
        "--patience", type=COUNT, help="Stop after this many validations in a row find no gain."
    )
    precision: str | None = _choice(
        "--precision", PRECISIONS, help="`auto` is bf16 where the hardware has it."
    )
    seed: int = flag("--seed", type=click.IntRange(0, 2**31), default=Options.seed)
    device: str = flag(
        "--device", type=device_name, metavar="DEVICE", default="cpu", help="cpu, cuda or cuda:N."
    )
    half: bool = flag(
        "--half", default=False, is_flag=True, help="Store the weights in 16 bits, to save room."
    )
    restart: bool = flag(
        "--restart", default=False, is_flag=True, help="Discard an unfinished run's checkpoint."
    )

    @classmethod
    def names_for(cls, family: str) -> list[str]:
        return [each.name for each in fields(cls) if each.name not in _NOT_FOR[family]]

    @property
    def window(self) -> int | None:
        return self.order - 1 if self.order else self.kernel

    def over(self, values: Values) -> Values:
        values = replace(values, **given(**{x.name: getattr(self, x.name) for x in fields(values)}))
        if isinstance(values, Shape) and not (values.hidden or values.direct):
            raise click.UsageError("--hidden 0 is only for `train feedforward --direct`.")
        if isinstance(values, Shape) and values.char_cnn and self.tied is not None:
            raise click.UsageError("With --char-cnn there are no input vectors to tie or untie.")
        return values

    def design(self, tokens: int, family: str = "rnn") -> tuple[Shape, Options]:
        shape, options = preset(self.preset, tokens, family)
        return self.over(shape), self.over(options)

    def train(
        self,
        model: "RnnModel",
        corpus: "Corpus",
        valid: list[list[str]],
        options: Options,
        output: Path,
        layout: Layout,
        *,
        reuse: bool = False,
        is_fine_tuning: bool = False,
    ) -> None:
        """With `reuse`, an `output` that this very run has already finished is kept."""
        from rescore.lm.neural.hardware import find_device
        from rescore.lm.neural.storage import run_that_made, save_rnn
        from rescore.report.training import follow_training
        from rescore.train.neural.trainer import Trainer

        model.network.to(find_device(self.device))
        trainer = Trainer(model, corpus, valid, options, is_fine_tuning=is_fine_tuning)
        if reuse and not self.restart and output.exists():
            if run_that_made(output) != trainer.run:
                raise InputError(
                    "another run made this network; add --restart to replace it", output
                )
            logger.info("%s is already trained", output)
            return
        checkpoint = output.with_name(f"{output.name}.checkpoint")
        if self.restart:
            checkpoint.unlink(missing_ok=True)
        with closing(trainer.train(checkpoint, layout)) as updates:
            follow_training(updates)
        save_rnn(model, output, half=self.half, run=trainer.run)
        checkpoint.unlink()
        logger.info("wrote %s, with validation perplexity %.1f", output, trainer.best_perplexity)
