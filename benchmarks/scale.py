"""Large inputs. Memory is that of all the command's processes together."""

from benchmarks.measure import print_header, print_row
from benchmarks.setting import Setting
from rescore.search.config import read_config
from scripts.kaldi_tools import quoted, write_lines

_COPIES = 10


def ten_times_the_input(setting: Setting) -> None:
    flags = f"--config {quoted([setting.config])} -o out"
    one, ten = (
        setting.rescore(f"run {setting.copies(count)} {flags}", all_processes=True)
        for count in (1, _COPIES)
    )
    print_header(["Copies", "Seconds", "Against one", "GB", "Against one"])
    for count, cost in ((1, one), (_COPIES, ten)):
        seconds, gigabytes = cost
        print_row(count, seconds, seconds / one.seconds, gigabytes, gigabytes / one.gigabytes)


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
