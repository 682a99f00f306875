"""What notes, a boost list and fine-tuning do for speech that they fit, and for other speech.

The notes are the references of the first third of each recording of a development set. The list is
their rare words. Errors are counted on the other two thirds of that set, and of a second one.
"""

import json
import tempfile
from collections import Counter
from pathlib import Path

import click

from benchmarks.measure import EXISTING, print_header, print_row
from rescore.formats.collection import Collection
from rescore.formats.format import ReadOptions
from rescore.formats.inputs import read_inputs
from rescore.formats.output import Output
from rescore.formats.references import read_references
from rescore.lm.neural.storage import load_rnn
from scripts.kaldi_tools import RESCORE, quoted, shell, write_lines

_RARE_COUNT = 5  # in the network's training text, at most
_SET = click.Tuple([EXISTING, EXISTING])


def hold_out(lists: Path, references: Path, rest: Path) -> list[str]:
    """Writes the later lists of each recording to `rest`, and returns what was said before."""
    collection = Collection(read_inputs([str(lists)], ReadOptions()))
    said, notes, later = read_references(references), [], []
    for recording in collection.recordings:
        third = len(recording) // 3
        notes += [" ".join(said[collection.ids[index]].tokens()) for index in recording[:third]]
        later += recording[third:]
    Output(str(rest), "jsonl").write(map(collection.__getitem__, later))
    return notes


@click.command()
@click.option("--fitting", required=True, type=_SET, help="Lists and their references.")
@click.option("--other", required=True, type=_SET, help="Lists and their references.")
@click.option("--ngram", required=True, type=EXISTING)
@click.option("--network", required=True, type=EXISTING)
def main(fitting: tuple[Path, Path], other: tuple[Path, Path], ngram: Path, network: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        notes = hold_out(*fitting, folder / "fitting.jsonl")
        hold_out(*other, folder / "other.jsonl")
        vocabulary = load_rnn(network).vocabulary
        counts = Counter(dict(zip(vocabulary.words, vocabulary.counts.tolist(), strict=True)))
        words = " ".join(notes).split()
        rare = {word for word in words if counts[word] <= _RARE_COUNT}
        write_lines(folder / "rare", sorted(rare))
        write_lines(folder / "notes", notes)
        write_lines(folder / "train", [x for number, x in enumerate(notes) if number % 20])
        write_lines(folder / "valid", notes[::20])
        stored = quoted([network])
        shell(f"{RESCORE} train rnn train --valid valid --init {stored} -o tuned.rnn", folder)
        print(f"{len(words):,} words of notes, and a list of {len(rare):,}\n")

        print_header(["Method", "Errors where it fits", "p", "Errors elsewhere", "p"])
        for method, flags in {
            "none": f"--lm {stored}",
            "adapt-text": f"--lm {stored} --adapt-text notes",
            "boost": f"--lm {stored} --boost rare",
            "init": "--lm tuned.rnn",
        }.items():
            cells = []
            for part, (_, references) in (("fitting", fitting), ("other", other)):
                rescoring = f"{RESCORE} run {part}.jsonl --lm {quoted([ngram])} {flags}"
                shell(f"{rescoring} -o {part}.{method}", folder)
                wer = f"{RESCORE} wer {quoted([references])} {part}.{method} --only-present"
                result = json.loads(shell(f"{wer} --against {part}.none --json", folder))
                cells += [result["errors"], f"{result['paired']['p_value']:.3f}"]
            print_row(method, *cells)


if __name__ == "__main__":
    main()
