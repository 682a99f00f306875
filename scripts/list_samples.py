"""Turn the lattices from `decode_samples.py` into the files of `lattices/`.

PocketSphinx's own n-best search ranks worse than its transcript, which would flatter a second
pass. So the lists are taken from its lattices with its own trigram and weights.
"""

import gzip
import json
import math
import re
from collections import defaultdict
from pathlib import Path

import click
from pocketsphinx import Decoder

LIST_SIZE = 20
LOWEST_POSTERIOR = 1e-6
NOT_WORDS = ("!NULL", "!SENT_START", "!SENT_END")

Words = tuple[str, ...]


class FirstPass:
    def __init__(self) -> None:
        self._decoder = Decoder()
        config = self._decoder.config
        self._lm = self._decoder.get_lm()
        self._log_base = math.log(config["logbase"])
        self.lm_scale = config["bestpathlw"]
        self.word_penalty = math.log(config["wip"]) * self.lm_scale / config["lw"]

    def logp(self, history: Words, word: str) -> float:
        return self._lm.prob([word, *reversed(("<s>", *history)[-2:])]) * self._log_base

    def best(self, paths: dict[Words, tuple[float, float]]) -> list[Words]:
        def total(words: Words) -> float:
            acoustic, lm = paths[words]
            return acoustic + self.lm_scale * lm + self.word_penalty * len(words)

        return sorted(paths, key=total, reverse=True)

    def nbest(self, slf: str) -> list[dict[str, object]]:
        nodes = {n: (float(t), w) for n, t, w in re.findall(r"I=(\d+)\tt=(\S+)\tW=(\S+)", slf)}
        links = defaultdict(list)
        for source, target, a, p in re.findall(r"S=(\d+)\tE=(\d+)\ta=(\S+)\tp=(\S+)", slf):
            if float(p) >= LOWEST_POSTERIOR:
                links[source].append((target, float(a)))
        start, end = re.findall(r"start=(\d+)\nend=(\d+)", slf)[0]
        links[end] = [("final", 0.0)]

        arrivals: dict[str, dict[Words, tuple[float, float]]] = defaultdict(dict)
        arrivals[start][()] = 0.0, 0.0
        for node in sorted(nodes, key=lambda node: nodes[node][0]):
            word = nodes[node][1]
            for history in self.best(arrivals[node])[: 3 * LIST_SIZE]:
                acoustic, lm = arrivals[node][history]
                words = history if word in NOT_WORDS else (*history, word)
                lm += 0 if word in NOT_WORDS else self.logp(history, word)
                lm += self.logp(words, "</s>") if node == end else 0
                for target, score in links[node]:
                    arrival = acoustic + score, lm
                    arrivals[target][words] = max(arrival, arrivals[target].get(words, arrival))
        final = arrivals["final"]
        return [
            {
                "text": " ".join(words),
                "score": round(final[words][0], 2),
                "lm_score": round(final[words][1], 3),
            }
            for words in self.best(final)[:LIST_SIZE]
        ]


@click.command()
@click.argument("work", type=click.Path(exists=True, path_type=Path))
@click.argument("samples", type=click.Path(exists=True, path_type=Path))
def main(work: Path, samples: Path) -> None:
    first_pass = FirstPass()
    weights = {"lm_scale": first_pass.lm_scale, "word_penalty": round(first_pass.word_penalty, 3)}
    lists = defaultdict(list)
    (samples / "slf").mkdir(exist_ok=True)
    for path in sorted(work.glob("*.slf")):
        record = {"id": path.stem, **weights, "hypotheses": first_pass.nbest(path.read_text())}
        lists["synthetic" if path.stem.startswith("synthetic") else "recorded"].append(record)
        if path.stem.startswith(("librivox", "synthetic00")):
            (samples / "slf" / f"{path.name}.gz").write_bytes(
                gzip.compress(path.read_bytes(), mtime=0)
            )
    for name, records in lists.items():
        (samples / f"{name}.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in records))
    for name in ("ref.txt", "first-pass.txt"):
        (samples / name).write_text((work / name).read_text())


if __name__ == "__main__":
    main()
