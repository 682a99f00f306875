"""`rescore.perplexity` and `rescore.mix`."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from rescore.api.command import command
from rescore.api.options.text import MixOptions, PerplexityOptions
from rescore.api.setup import config_of, fitted, leading
from rescore.batch.running_text import ScoredSentence
from rescore.batch.spec import HIGH_UNKNOWN_RATE
from rescore.batch.text_scoring import SentenceScores, TextScorer, text_perplexity
from rescore.config import Config
from rescore.config.file import write_config
from rescore.formats.json_values import write_json_lines
from rescore.metrics.perplexity import Perplexity
from rescore.parallel.launch import open_executor
from rescore.parallel.resources import limited_threads
from rescore.report.records import MixSummary, PerplexitySummary, Record, Summary
from rescore.text.normalize import SENTENCE_END
from rescore.utils.errors import UsageError
from rescore.utils.writing import check_writable

logger = logging.getLogger(__name__)

_BYTES_WORTH_A_WORKER = 60_000


@command(PerplexityOptions)
def perplexity(options: PerplexityOptions) -> PerplexitySummary:
    """The perplexity of a text, with and without unknown words. It is the command `ppl`.

    The text has one sentence on each line, and a blank line between documents.
    """
    text, per, output, scores = options.text, options.per, options.output, []
    if output and not per:
        raise UsageError("-o needs --per word, sentence or document.")
    with leading(options, options.device) as layout:
        if output:
            check_writable(output)
        if text.is_file():
            layout = fitted(options, layout, 1 + text.stat().st_size // _BYTES_WORTH_A_WORKER)
        factory = partial(TextScorer.factory, config_of(options), "raw_unk" not in options.given)
        with (
            open_executor(layout, factory) as executor,
            executor.state.opening(text, options.normalize) as sentences,
        ):
            if per:
                scored = SentenceScores(executor, sentences, options.shard)
                if output:
                    write_json_lines(_score_records(scored, per), output)
                else:
                    scores = list(map(Record, _score_records(scored, per)))
                result = scored.total
            else:
                result = text_perplexity(executor, sentences, options.shard)
    if (rate := 100 * result.oov / max(result.tokens, 1)) > HIGH_UNKNOWN_RATE:
        logger.warning("%.1f%% of the tokens are unknown; do the models suit this text?", rate)
    summary = _summary(result, str(sentences))
    summary.scores = scores
    return summary


@command(MixOptions)
def mix(options: MixOptions) -> MixSummary:
    """Finds the models' weights on held-out text by EM, and writes them as a config."""
    check_writable(options.output)
    with limited_threads(options.threads):
        return fit_mixture(config_of(options), options.text, options.normalize, options.output)


def fit_mixture(config: Config, text: Path, normalize: bool | None, output: Path) -> MixSummary:
    """Fits a config's mixture weights to a text, and writes the new config to `output`."""
    scorer = TextScorer(config)
    with scorer.opening(text, normalize) as sentences:
        config, result = scorer.fit(sentences)
    write_config(config, output)
    return MixSummary(_summary(result, str(sentences)), weights=list(config.weights or ()))


def _summary(result: Perplexity, normalization: str) -> PerplexitySummary:
    return PerplexitySummary(
        {
            "perplexity": result.with_oov if result.tokens else None,
            "perplexity_without_oov": result.without_oov if result.tokens else None,
            "tokens": result.tokens,
            "oov": result.oov,
            "normalization": normalization,
        }
    )


def _score_records(sentences: Iterable[ScoredSentence], per: str) -> Iterator[Summary]:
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


def _totals(total: Perplexity) -> Summary:
    return {
        "logp": round(total.logp, 6),
        "tokens": total.tokens,
        "oov": total.oov,
        "perplexity": round(total.with_oov, 4) if total.tokens else None,
        "perplexity_without_oov": round(total.without_oov, 4) if total.tokens else None,
    }
