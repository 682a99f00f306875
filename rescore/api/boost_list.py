"""Telling the user which listed phrases the boost could do nothing for."""

import logging

from rescore.batch.stats import RunReport
from rescore.config import Config
from rescore.formats.collection import Collection
from rescore.lattice.phrases import never_offered
from rescore.report.records import Summary
from rescore.text.names import key_of
from rescore.text.phrases import read_phrases

logger = logging.getLogger(__name__)


def boost_summary(config: Config, collection: Collection, report: RunReport) -> Summary:
    """A phrase has matched if a transcript holds it, or any hypothesis of the input does."""
    if not (config.boost and config.boost.is_file()):  # a pipe cannot be read again
        return {}
    phrases = list(read_phrases(config.boost, warns=False))
    written = {key_of(text.split()) for each in report.utterances for text in each.phrases}
    offered = (collection[each.index].lattice for each in report.utterances)
    unwritten = [text for text in phrases if key_of(text.split()) not in written]
    unmatched = never_offered(unwritten, offered, config.unit) if unwritten else []
    has_changes = any(each.corrections for each in report.utterances)
    if len(unmatched) == len(phrases) and not has_changes:
        logger.warning(
            "no phrase of %s is in any hypothesis, so the boost did nothing", config.boost
        )
    return {"listed_phrases": len(phrases), "unmatched_phrases": unmatched}
