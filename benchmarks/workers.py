"""Two worker processes against one."""

import filecmp
import subprocess
import time

import psutil

from benchmarks.measure import print_header, print_row
from benchmarks.setting import Setting
from scripts.kaldi_tools import RESCORE, quoted


def two_against_one(setting: Setting) -> None:
    """Cores share caches and memory, so two unrelated commands show the most that two can gain."""
    flags = f"--config {quoted([setting.config])} --exact --threads 1"
    command = f"run {setting.copies(5)} {flags}"
    one, two = (setting.rescore(f"{command} --jobs {jobs} -o {jobs}") for jobs in (1, 2))
    is_same = filecmp.cmp(setting.folder / "1", setting.folder / "2", shallow=False)
    short = f"run {setting.copies(1)} {flags} -o"
    alone = setting.rescore(f"{short} a")
    together = setting.rescore(f"{short} a & {RESCORE} {short} b; wait $!")
    columns = "One worker, s", "Two, s", "Times as fast", "The machine's most", "Same transcripts"
    print_header(columns)
    most = 2 * alone.seconds / together.seconds
    print_row(one.seconds, two.seconds, one.seconds / two.seconds, most, is_same)


def memory_of_the_second(setting: Setting) -> None:
    command = f"run {quoted([setting.lists])} --config {quoted([setting.ensemble])} --threads 1"
    one, two = (
        setting.rescore(f"{command} --jobs {jobs} -o out", all_processes=True).gigabytes
        for jobs in (1, 2)
    )
    print_header(["One worker, GB", "Two, GB", "Added, as a part of the first"])
    print_row(one, two, two / one - 1)


def ten_hours(setting: Setting) -> None:
    """Two copies of test-clean are 10.8 hours. The run is killed halfway, and resumed."""
    lists = setting.copies(2, recording="long")
    command = f"run {lists} --config {quoted([setting.config])} --jobs 2 --threads 1 --resume -o"
    half = len((setting.folder / lists).read_text().splitlines()) // 2
    progress = setting.folder / "resumed.progress"
    with subprocess.Popen(
        f"exec {RESCORE} {command} resumed", shell=True, cwd=setting.folder
    ) as run:
        while not progress.exists() or progress.read_bytes().count(b"\n") <= half:
            assert run.poll() is None
            time.sleep(0.5)
        busy = [f"{each.cpu_times().user:.0f}" for each in psutil.Process(run.pid).children()]
        run.kill()
    setting.rescore(f"{command} resumed 2> said")
    setting.rescore(f"{command} unbroken")
    is_same = filecmp.cmp(setting.folder / "resumed", setting.folder / "unbroken", shallow=False)
    print_header(["Each worker's seconds until then", "The second run", "The same transcripts"])
    print_row(" and ".join(busy), (setting.folder / "said").read_text().splitlines()[0], is_same)
