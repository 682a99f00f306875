"""The scores of `ppl --per`, as JSON records."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from rescore.documents.passages import ScoredSentence
from rescore.metrics.perplexity import Perplexity
from rescore.text.words import SENTENCE_END

Record = dict[str, Any]


def score_records(sentences: Iterable[ScoredSentence], per: str) -> Iterator[Record]:
    if per == "document":
        for document, group in itertools.groupby(sentences, lambda each: each.sentence.document):
            count, total = 0, Perplexity()
            for scored in group:
                count, total = count + 1, total + Perplexity.of(scored.logp, scored.oov)
            yield {"document": document, "sentences": count, **_totals(total)}
        return
    for (document, number, words), logp, oov in sentences:
        place = {"document": document, "sentence": number}
        if per == "sentence":
            yield {**place, "text": " ".join(words), **_totals(Perplexity.of(logp, oov))}
        elif words:
            tokens = zip([*words, SENTENCE_END], logp.tolist(), oov.tolist(), strict=True)
            for word, score, is_oov in tokens:
                yield {**place, "word": word, "logp": round(score, 6), "oov": is_oov}


def _totals(total: Perplexity) -> Record:
    return {
        "logp": round(total.logp, 6),
        "tokens": total.tokens,
        "oov": total.oov,
        "perplexity": round(total.with_oov, 4) if total.tokens else None,
        "perplexity_without_oov": round(total.without_oov, 4) if total.tokens else None,
    }
