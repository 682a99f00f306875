"""Words, subwords and characters on small texts: errors on test-clean, tuned on dev-clean."""

import json
import tempfile
from pathlib import Path

import click

from benchmarks.measure import EXISTING, print_header, print_row
from scripts.kaldi_tools import RESCORE, quoted, shell

_SMALL = "--preset quick --hidden 96 --embedding 64 --batch-size 32 --dropout 0.1"
_TEXTS = {"200K": ("part1-*", 4), "1M": ("part[12]-*", 2)}  # with the epochs for words


@click.command()
@click.argument("data", type=EXISTING)
def main(data: Path) -> None:
    valid = quoted([data / "books/valid.txt.gz"])
    dev, test = (
        f"{quoted([data / 'nbest' / name])} --ref {quoted([data / 'nbest' / f'{name}.ref.txt'])}"
        for name in ("dev_clean", "test_clean")
    )
    print_header(["Text", "Unit", "Errors with the n-gram model", "With the network too"])
    with tempfile.TemporaryDirectory() as name:

        def rescore(arguments: str) -> str:
            return shell(f"{RESCORE} {arguments}", Path(name))

        def errors(models: str) -> int:
            rescore(f"tune {dev} {models} -o config")
            return json.loads(rescore(f"run {test} --config config --json"))["errors"]

        for size, (parts, epochs) in _TEXTS.items():
            for unit in ("word", "subword", "char"):
                text = f"{quoted(sorted((data / 'books').glob(parts)))} --unit {unit}"
                order, passes = (6, epochs // 2) if unit == "char" else (5, epochs)
                rescore(f"train ngram {text} --order {order} -o lm.bin")
                rescore(f"train rnn {text} --valid {valid} {_SMALL} --epochs {passes} -o lm.rnn")
                print_row(size, unit, errors("--lm lm.bin"), errors("--lm lm.bin --lm lm.rnn"))


if __name__ == "__main__":
    main()
