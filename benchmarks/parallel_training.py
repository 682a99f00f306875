"""Training on the Penn Treebank: on one core, and with two workers that take no locks."""

import math

import treebank

from benchmarks.measure import print_header, print_row
from benchmarks.setting import Setting

_SMALL = "--preset quick --hidden 128 --embedding 80 --dropout 0 --batch-size 32"
_EPOCHS = 2


def on_the_penn_treebank(setting: Setting) -> None:
    for name in ("train", "valid", "test"):
        (setting.folder / name).write_text(treebank.penn[name])

    def train(jobs: int, epochs: int) -> tuple[float, float]:
        flags = f"{_SMALL} --epochs {epochs} --jobs {jobs} --threads 1"
        cost = setting.rescore(f"train rnn train --valid valid {flags} -o lm.rnn")
        valid, test = (
            setting.summary(f"ppl {name} --lm lm.rnn")["perplexity"] for name in ("valid", "test")
        )
        print_row(jobs, epochs, cost.seconds, cost.gigabytes, valid, test)
        return cost.seconds, valid

    print_header(["Workers", "Epochs", "Seconds", "GB", "Validation", "Test"])
    train(1, 1)
    alone, target = train(1, _EPOCHS)
    seconds, reached = train(2, _EPOCHS)
    if reached > target:  # the time is read off the line to a run of one more epoch
        longer, lower = train(2, _EPOCHS + 1)
        seconds += (longer - seconds) * math.log(reached / target) / math.log(reached / lower)
    print(f"\nTwo workers reach {target:.1f} {alone / seconds:.2f} times as fast as one.")
