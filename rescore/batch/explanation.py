"""What each model made of an utterance's transcripts, before and after rescoring."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rescore.arrays import Ints
from rescore.batch.stats import Explanation, PathScores
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_path
from rescore.lattice.utterance import Utterance
from rescore.search.jobs import Job
from rescore.search.pipeline import Pipeline, Wanted
from rescore.search.scored import Scored


def explain(search: Pipeline, job: Job, before: list[str], after: list[str]) -> Explanation:
    weights = search.settings.weights_for(job.lattice)
    known = before, after, weights.lm_scale, weights.word_penalty
    if job.fault:
        return Explanation(*known, [], [])
    transcripts = [before] if before == after else [before, after]
    lattice = job.scored.rescored(search.mixture, search.settings)
    paths = [path_spelling(lattice, words) for words in transcripts]
    searched = [
        None if path is None else _scores(search, job.scored, lattice, path) for path in paths
    ]
    alone = [] if all(searched) else _scored_alone(search, job, transcripts)
    return Explanation(*known, searched, alone)


def _scores(search: Pipeline, scored: Scored, rescored: Lattice, path: Ints) -> PathScores:
    return PathScores(
        models=scored.by_model(search.mixture)[:, path].sum(1).tolist(),
        mixture=float(rescored.lm[path].sum()),
        recogniser=float(scored.lattice.first_pass[path].sum()),
        old_lm=float(scored.lattice.lm[path].sum()),
        graph=float(scored.lattice.graph[path].sum()),
        total=float(rescored.scores()[path].sum()),
    )


def _scored_alone(search: Pipeline, job: Job, transcripts: list[list[str]]) -> list[PathScores]:
    """A transcript that the search never saw has no context, so neither is given one."""
    search = search.with_settings(search.settings, Wanted.ALL_PATHS)
    search.old_lm = None
    jobs = [
        Job(
            at,
            Utterance(job.utterance.id, from_nbest([Hypothesis(words)])),
            job.recording,
            at,
            False,
        )
        for at, words in enumerate(transcripts)
    ]
    scores, original = [], job.utterance.lattice
    for words, each in zip(transcripts, search.score_late(search.score_early(jobs)), strict=True):
        lattice = each.scored.rescored(search.mixture, search.settings)
        alone = _scores(search, each.scored, lattice, best_path(lattice))
        heard = path_spelling(original, words)
        recogniser = None if heard is None else float(original.first_pass[heard].sum())
        scores.append(PathScores(alone.models, alone.mixture, recogniser))
    return scores


@dataclass(frozen=True, slots=True)
class _Step:
    score: float
    arc: int
    before: "_Step | None"


def path_spelling(lattice: Lattice, words: Sequence[str]) -> Ints | None:
    """The best path with just these words, if there is one."""
    scores = lattice.scores()
    if lattice.spell(best := best_path(lattice, scores)) == words:
        return best
    wanted = set(words)
    is_usable = np.array([at <= FINAL or x in wanted for at, x in enumerate(lattice.words)])
    arcs = np.flatnonzero(is_usable[lattice.word])
    # For each node, the best way to it with each number of the words.
    ways = {0: {0: _Step(0.0, -1, None)}}
    columns = (x[arcs].tolist() for x in (lattice.source, lattice.target, lattice.word, scores))
    for arc, source, target, word, score in zip(arcs.tolist(), *columns, strict=True):
        for said, step in ways.get(source, {}).items():
            if word <= FINAL or (said < len(words) and lattice.words[word] == words[said]):
                onward, count = ways.setdefault(target, {}), said + (word > FINAL)
                if count not in onward or step.score + score > onward[count].score:
                    onward[count] = _Step(step.score + score, arc, step)
    path, last = [], ways.get(lattice.nodes - 1, {}).get(len(words))
    while last and last.before:
        path.append(last.arc)
        last = last.before
    return np.array(path[::-1]) if path else None
