"""Tuned configs on one test set: their errors, paired tests with the first, and their times."""

import json
import tempfile
from pathlib import Path

import click

from benchmarks.measure import EXISTING, print_header, print_row, run
from scripts.kaldi_tools import RESCORE, quoted, shell


@click.command()
@click.argument("speech", type=EXISTING)
@click.argument("references", type=EXISTING)
@click.argument("configs", nargs=-1, required=True, type=EXISTING)
def main(speech: Path, references: Path, configs: tuple[Path, ...]) -> None:
    print_header(
        ["Config", "Errors", "WER", "p, first", "p, above", "Seconds", "Time against above"]
    )
    with tempfile.TemporaryDirectory() as name:
        folder, seconds = Path(name), []
        for number, config in enumerate(configs):
            command = f"{RESCORE} run {quoted([speech])} --config {quoted([config])} -o {number}"
            seconds.append(run(command, folder).seconds)
            wer = f"{RESCORE} wer {quoted([references])} {number} --only-present --json"
            above = max(number - 1, 0)
            tests = [json.loads(shell(f"{wer} --against {other}", folder)) for other in (0, above)]
            print_row(
                config.stem,
                tests[0]["errors"],
                tests[0]["wer"],
                *(f"{test['paired']['p_value']:.3f}" for test in tests),
                seconds[number],
                seconds[number] / seconds[above],
            )


if __name__ == "__main__":
    main()
