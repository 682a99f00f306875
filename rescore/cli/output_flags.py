"""The flags that say what to write."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rescore.cli.flags import Flags, flag
from rescore.cli.input_flags import InputFlags
from rescore.cli.options import FORMAT, PATH

if TYPE_CHECKING:
    from rescore.formats.output import Output


@dataclass
class OutputFlags(Flags):
    output: str = flag(
        "-o", "--output", default="-", metavar="OUT", help="A file, a folder, or a Kaldi specifier."
    )
    target_format: str | None = flag(
        "--to", type=FORMAT, metavar="FORMAT", help="The output's format.  [default: text]"
    )
    nbest: int | None = flag(
        "--nbest",
        type=click.IntRange(1, 100_000),
        help="Write this many hypotheses.  [default: all of a list; 100 from a lattice]",
    )
    mbr: bool = flag(
        "--mbr",
        default=False,
        is_flag=True,
        help="Choose the words of least expected error, not the best path.",
    )
    write_words: Path | None = flag(
        "--write-words",
        type=PATH,
        help="For Kaldi output: write a symbol table with all the words.",
    )

    def open(self, source: InputFlags) -> "Output":
        from rescore.formats.options import WriteOptions
        from rescore.formats.output import Output

        options = WriteOptions(source.symbols, self.write_words)
        output = Output(self.output, self.target_format, options, self.nbest, self.mbr)
        if self.write_words and not (output.format or "").startswith("kaldi"):
            raise click.UsageError(
                "--write-words needs one of Kaldi's formats, such as --to kaldi."
            )
        return output
