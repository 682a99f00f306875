"""`rescore.sample` and `rescore.neighbours`."""

import logging
from pathlib import Path

import numpy as np

from rescore import bundled
from rescore.api.command import command
from rescore.api.models import config_of
from rescore.api.options.text import NeighboursOptions, SampleOptions
from rescore.documents.linear_part import linear_part
from rescore.errors import InputError, name_some
from rescore.lm.loading import load_file
from rescore.lm.sampling.choice import Chooser
from rescore.lm.sampling.sampler import Sampler
from rescore.parallel.threads import limited_threads
from rescore.report.records import Neighbour, Neighbours
from rescore.text.characters import split_unspaced, without_needless_spaces

logger = logging.getLogger(__name__)


@command(SampleOptions)
def sample(options: SampleOptions) -> list[str]:
    """Generates sentences from a model or a mixture."""
    chooser = Chooser(np.random.default_rng(options.seed), options.temperature, options.top_k)
    config, prompt = config_of(options), options.prompt.split()
    by_character = config.unit == "char"
    words = [word for token in prompt for word in split_unspaced(token)] if by_character else prompt
    with limited_threads(options.threads):
        sampler = Sampler(*linear_part(config), chooser, words)
        if sampler.unknown:
            logger.warning("no model knows %s, in the prompt", name_some(sampler.unknown))
        lines = [
            " ".join(prompt + sampler.sentence(options.max_words)) for _ in range(options.count)
        ]
    return list(map(without_needless_spaces, lines)) if by_character else lines


@command(NeighboursOptions)
def neighbours(options: NeighboursOptions) -> Neighbours:
    """Lists the words whose vectors are closest to a word's."""
    from rescore.lm.neighbours import closest_words, find_word
    from rescore.lm.neural.model import RnnModel

    path = options.lm or bundled.MODELS / "english.rnn"
    if not isinstance(path, Path):
        raise InputError(f"{path} has no vectors for words; give a network from `rescore train`")
    if not isinstance(model := load_file(path), RnnModel):
        raise InputError("an n-gram model has no word vectors; give a network", path)
    word = find_word(model, options.word, path)
    closest = closest_words(model, word, options.count)
    return Neighbours(word=word, neighbours=[Neighbour(word=x, cosine=y) for x, y in closest])
