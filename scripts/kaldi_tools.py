"""Running Kaldi's programs, for the tests and benchmarks that compare with them."""

import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

RESCORE = f"{shlex.quote(sys.executable)} -m rescore"
# As Kaldi's scripts hand it to lattice-lmrescore.
G_FST = "'fstproject --project_type=output lang/G.fst|'"


class BestPath(NamedTuple):
    words: list[str]
    transition_ids: list[str]
    cost: float


def shell(command: str, folder: Path) -> str:
    bash = ["bash", "-euo", "pipefail", "-c", command]
    done = subprocess.run(bash, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command}\n{done.stderr[-3000:]}")
    return done.stdout


def quoted(paths: Iterable[Path]) -> str:
    return " ".join(shlex.quote(str(path.resolve())) for path in paths)


def write_lines(path: Path, lines: Iterable[object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def read_table(path: Path) -> dict[str, str]:
    return dict(line.partition(" ")[::2] for line in path.read_text().splitlines())


def best_paths(lattices: str, folder: Path, scale: float = 10) -> dict[str, BestPath]:
    """Kaldi's choice. The cost is summed here, since Kaldi prints only seven digits of a sum."""
    paths = {}
    archive = shell(f"lattice-1best --acoustic-scale={1 / scale} {lattices} ark,t:-", folder)
    for entry in archive.strip().split("\n\n"):
        (key,), *rows = map(str.split, entry.splitlines())
        weights = [row[-1].split(",") for row in rows if "," in row[-1]]
        paths[key] = BestPath(
            words=[row[2] for row in rows if len(row) > 2 and row[2] != "0"],
            transition_ids=[each for _, _, ids in weights if ids for each in ids.split("_")],
            cost=sum(float(graph) + float(acoustic) / scale for graph, acoustic, _ in weights),
        )
    return paths
