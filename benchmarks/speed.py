"""Speed and memory, as ratios from one run."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import click

from benchmarks import nbest_scoring, normaliser, parallel_training, scale, sharded_softmax, workers
from benchmarks.measure import EXISTING
from benchmarks.setting import Setting

_PARTS = {
    "scoring": nbest_scoring.against_the_usual_way,
    "normaliser": normaliser.time_of_each_way,
    "self-normalised": normaliser.errors_when_self_normalised,
    "workers": workers.two_against_one,
    "worker-memory": workers.memory_of_the_second,
    "long-recording": workers.ten_hours,
    "shards": sharded_softmax.a_million_words,
    "training": parallel_training.on_the_penn_treebank,
    "ten-times": scale.ten_times_the_input,
    "start-up": scale.start_up,
    "long-lists": scale.thousand_best,
}


@click.command()
@click.argument("data", type=EXISTING)
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option("--config", required=True, type=EXISTING, help="KN5 and one network, tuned.")
@click.option("--ensemble", required=True, type=EXISTING, help="A large KN5 and three networks.")
def main(data: Path, parts: tuple[str, ...], config: Path, ensemble: Path) -> None:
    """DATA is the folder that the tests know as RESCORE_DATA. With no part named, all run."""
    with tempfile.TemporaryDirectory() as name:
        for part in parts or _PARTS:
            print(f"\n## {part}\n")
            with mock.patch.dict(os.environ):  # a part may limit the threads for its own commands
                _PARTS[part](Setting(data, config, ensemble, Path(name)))


if __name__ == "__main__":
    main()
