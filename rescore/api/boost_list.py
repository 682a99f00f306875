"""Telling the user which listed phrases the boost could do nothing for."""

import logging
from collections.abc import Iterable

from rescore.config import Config
from rescore.lattice.phrases import never_offered
from rescore.lattice.utterance import Utterance
from rescore.report.records import Summary
from rescore.text.phrases import read_phrases

logger = logging.getLogger(__name__)


def boost_summary(config: Config, utterances: Iterable[Utterance]) -> Summary:
    if not (config.boost and config.boost.is_file()):  # a pipe cannot be read again
        return {}
    phrases = list(read_phrases(config.boost))
    unmatched = never_offered(phrases, (each.lattice for each in utterances), config.unit)
    if len(unmatched) == len(phrases):
        logger.warning(
            "no phrase of %s is in any hypothesis, so the boost did nothing", config.boost
        )
    return {"listed_phrases": len(phrases), "unmatched_phrases": unmatched}
