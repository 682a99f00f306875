"""Large inputs, and small ones. Memory is that of all the command's processes together."""

import shlex
import sys

from benchmarks.measure import print_header, print_row, run
from benchmarks.setting import Setting
from rescore.config.file import read_config
from scripts.kaldi_tools import quoted, write_lines

_COPIES = 10


def ten_times_the_input(setting: Setting) -> None:
    """One copy does not fill the workers' batches, so half the largest input is run too."""
    flags, counts = f"--config {quoted([setting.config])} -o out", (1, _COPIES // 2, _COPIES)
    costs = [
        setting.rescore(f"run {setting.copies(x)} {flags}", all_processes=True) for x in counts
    ]
    print_header(["Copies", "Seconds", "Against one", "GB", "Against one"])
    for count, (seconds, gigabytes) in zip(counts, costs, strict=True):
        print_row(
            count, seconds, seconds / costs[0].seconds, gigabytes, gigabytes / costs[0].gigabytes
        )


def start_up(setting: Setting) -> None:
    bare = run(f"{shlex.quote(sys.executable)} -c 'import torch'", setting.folder).seconds
    print_header(["Command", "Seconds", "Against importing torch"])
    for command in ("--help", "demo"):
        seconds = min(setting.rescore(command).seconds for _ in range(2))
        print_row(command, seconds, seconds / bare)


def thousand_best(setting: Setting) -> None:
    """The lists come from the PocketSphinx lattices, through the config's n-gram model."""
    sets = [setting.data / "pocketsphinx" / name for name in ("dev", "test")]
    models = [f"--lm {quoted([model])}" for model in read_config(setting.config).models]
    setting.rescore(f"run {quoted(sets)} {models[0]} --to jsonl --nbest 1000 -o thousand")
    said = [line for each in sets for line in each.with_suffix(".ref.txt").read_text().splitlines()]
    write_lines(setting.folder / "ref", (f"{at}-{x}" for at in range(_COPIES) for x in said))
    given = f"{setting.copied('thousand', _COPIES)} {' '.join(models)} --ref ref"
    print_header(["Command", "GB"])
    for command in ("run", "tune"):
        cost = setting.rescore(f"{command} {given} -o out", all_processes=True)
        print_row(command, cost.gigabytes)
