"""Drawing words from a pretrained model."""

import numpy as np
import regex

from rescore.arrays import Bools
from rescore.errors import InputError
from rescore.lm.pretrained.model import Texts, TokenModel
from rescore.lm.pretrained.words import PretrainedModel
from rescore.lm.sampling.choice import Chooser
from rescore.lm.sampling.word_samplers import LONGEST_WORD
from rescore.text.words import SENTENCE_END

_BEGINS = regex.compile(r" [\p{L}\p{M}\p{N}]+(?:'\p{L}+)?")
_CONTINUES = regex.compile(r"'?[\p{L}\p{M}\p{N}]+")


class TokenSampler:
    """It says what it is given to score: words, and no punctuation but the closing full stop.

    A word ends when the token drawn is one that would begin another.
    """

    def __init__(self, model: PretrainedModel) -> None:
        assert isinstance(model.inner, TokenModel)
        self.model, self._tokens, tokenizer = model, model.inner, model.tokenizer
        # Decoding a token by itself may lose its leading space.
        anchor = tokenizer.encode("a", add_special_tokens=False)
        pairs = [[*anchor, token] for token in range(len(tokenizer))]
        lead, *decoded = tokenizer.batch_decode(
            [anchor, *pairs], clean_up_tokenization_spaces=False
        )
        self._texts: list[str] = [text.removeprefix(lead) for text in decoded]
        self._begins, continues = (
            np.array([bool(pattern.fullmatch(text)) for text in self._texts])
            for pattern in (_BEGINS, _CONTINUES)
        )
        if not self._begins.any():
            raise InputError("this pretrained model cannot be sampled: no token begins a word")
        self._breaks = self._begins | (np.arange(len(self._texts)) == self._tokens.full_stop)
        self._allowed = self._breaks | continues

    def draw(self, state: Texts, chooser: Chooser, *, may_end: bool) -> str:
        (text,) = state.texts
        word = [self._choose(text, chooser, self._breaks if may_end else self._begins)]
        if word == [self._tokens.full_stop]:
            return SENTENCE_END
        while len(word) < LONGEST_WORD:
            if self._breaks[token := self._choose((*text, *word), chooser, self._allowed)]:
                break
            word.append(token)
        return "".join(self._texts[token] for token in word).strip()

    def _choose(self, text: tuple[int, ...], chooser: Chooser, allowed: Bools) -> int:
        logp = self._tokens.next_logp(text)[: len(allowed)]
        return chooser.choose(np.where(allowed[: len(logp)], logp, -np.inf))
