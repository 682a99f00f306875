"""What the parts of `benchmarks.speed` work with."""

import json
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import Cost, run
from scripts.kaldi_tools import RESCORE, quoted, shell


@dataclass(frozen=True)
class Setting:
    data: Path
    config: Path  # an n-gram model and then one network, tuned
    ensemble: Path
    folder: Path  # for whatever is made on the way

    @property
    def lists(self) -> Path:
        return self.data / "nbest/test_clean"

    @property
    def references(self) -> Path:
        return self.data / "nbest/test_clean.ref.txt"

    def rescore(self, arguments: str, *, all_processes: bool = False) -> Cost:
        return run(f"{RESCORE} {arguments}", self.folder, all_processes=all_processes)

    def summary(self, arguments: str) -> dict[str, float]:
        return json.loads(shell(f"{RESCORE} {arguments} --json", self.folder))

    def copies(self, count: int, recording: str | None = None) -> str:
        """The name of a file with that many copies of the lists."""
        if not (self.folder / "lists").exists():
            self.rescore(f"convert {quoted([self.lists])} --to jsonl -o lists")
        return self.copied("lists", count, recording)

    def copied(self, lists: str, count: int, recording: str | None = None) -> str:
        name = f"{lists}-{count}.jsonl"
        with (self.folder / name).open("w") as file:
            for copy in range(count):
                for record in map(json.loads, (self.folder / lists).read_text().splitlines()):
                    record |= {"id": f"{copy}-{record['id']}", "recording": recording}
                    print(json.dumps({k: x for k, x in record.items() if x is not None}), file=file)
        return name
