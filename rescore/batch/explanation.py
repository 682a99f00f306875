"""What each model made of an utterance's transcripts, before and after rescoring."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rescore.arrays import Ints
from rescore.batch.stats import Corrected, Explanation, PathScores
from rescore.correction.arcs import corrections_of
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_path, best_words
from rescore.lattice.utterance import Utterance
from rescore.search.jobs import alone
from rescore.search.pipeline import Pipeline, Wanted
from rescore.search.rescored import Rescored
from rescore.search.scored import Scored
from rescore.search.weighting import weights_for


def explain(
    pipeline: Pipeline, rescored: Rescored, before: list[str], after: list[str]
) -> Explanation:
    lattice = rescored.lattice
    weights = weights_for(pipeline.config, lattice if rescored.fault else rescored.scored.lattice)
    if not rescored.fault and _has_terms(pipeline, rescored.scored):
        weights = lattice.weights
    known = before, after, weights.lm_scale, weights.word_penalty
    if rescored.fault:
        return Explanation(*known, [], [])
    transcripts = [before] if before == after else [before, after]
    paths = [path_spelling(lattice, words) for words in transcripts]
    searched = [
        None if path is None else _scores(pipeline, rescored.scored, lattice, path)
        for path in paths
    ]
    alone = [] if all(searched) else _scored_alone(pipeline, rescored.utterance, transcripts)
    return Explanation(*known, searched, alone)


def corrections_in(rescored: Rescored, written: Lattice) -> list[Corrected]:
    """Along the best path of `written`, which is what the output keeps."""
    searched = rescored.scored.lattice
    if searched.causes is None:
        return []
    path = path_spelling(rescored.lattice, best_words(written))
    return [
        Corrected(" ".join(x.heard), " ".join(x.written), {str(y): y.weight for y in x.rules})
        for x in ({} if path is None else corrections_of(searched, path)).values()
    ]


def _has_terms(pipeline: Pipeline, scored: Scored) -> bool:
    return bool(scored.lattice.profile) and pipeline.config.is_cautious


def _scores(pipeline: Pipeline, scored: Scored, rescored: Lattice, path: Ints) -> PathScores:
    weighted = rescored if _has_terms(pipeline, scored) else scored.lattice
    return PathScores(
        models=scored.by_model(pipeline.mixture)[:, path].sum(1).tolist(),
        mixture=float(rescored.lm[path].sum()),
        recogniser=float(scored.lattice.first_pass[path].sum()),
        old_lm=float(scored.lattice.lm[path].sum()),
        graph=float(weighted.graph_and_columns()[path].sum()),
        total=float(rescored.scores()[path].sum()),
    )


def _scored_alone(
    pipeline: Pipeline, utterance: Utterance, transcripts: list[list[str]]
) -> list[PathScores]:
    """A transcript that the search never saw has no context, so neither is given one."""
    pipeline = pipeline.reweighted(pipeline.config, Wanted.ALL_PATHS)
    pipeline.old_lm = None
    lists = (Utterance(utterance.id, from_nbest([Hypothesis(words)])) for words in transcripts)
    jobs = pipeline.score([alone(each, at) for at, each in enumerate(lists)], [])
    scores, original = [], utterance.lattice
    for words, job in zip(transcripts, jobs, strict=True):
        lattice = job.work.rescored(pipeline.mixture, pipeline.config)
        own = _scores(pipeline, job.work, lattice, best_path(lattice))
        heard = path_spelling(original, words)
        recogniser = None if heard is None else float(original.first_pass[heard].sum())
        scores.append(PathScores(own.models, own.mixture, recogniser))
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
