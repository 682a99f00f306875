"""Folds of the references, and the n-gram model and rules that each gets from the others."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rescore.batch.blocks import Block, restricted
from rescore.pipeline.correction.rules import Words, plain
from rescore.train.domain import write_domain_model
from rescore.tuning.learning.rules import Pair, RuleMaker, RuleSet, confused_phrases, count_rules
from rescore.tuning.optimise import folds_of
from rescore.utils.writing import write_text

ALL = -1  # in place of a fold, for training on all the references
_FOLDS = 10
_SHORTEST_PROMPT = 8  # words; a shorter sentence may well occur twice by chance


class Folds:
    """Splits utterances into folds by recording. Both arguments are by place in the input.

    Where several speakers read one prompt, new speech will hardly repeat it. So a fold is never
    trained on another's copy of its own long sentences.
    """

    def __init__(
        self, references: Mapping[int, Sequence[str]], recordings: Mapping[int, str]
    ) -> None:
        self._references = references
        self._words = {index: plain(tokens) for index, tokens in references.items()}
        folds = folds_of([recordings[index] for index in references], _FOLDS).tolist()
        self.of: dict[int, int] = dict(zip(references, folds, strict=True))
        self.names = sorted(set(folds))
        self._folds_with = defaultdict[Words, set[int]](set)
        for index, words in self._words.items():
            if len(words) >= _SHORTEST_PROMPT:
                self._folds_with[words].add(self.of[index])

    @property
    def can_train(self) -> bool:
        """Whether every fold has some words to be trained on."""
        return all(any(map(self._words.get, self._training(fold))) for fold in self.names)

    def trains(self, index: int, fold: int) -> bool:
        """Whether an utterance is in the training data of a fold."""
        return self.of[index] != fold and fold not in self._folds_with.get(self._words[index], ())

    def blocks(self, fold: int, blocks: Iterable[Block]) -> list[Block]:
        """The blocks with only the utterances of one fold."""
        return restricted(blocks, {index for index, own in self.of.items() if own == fold})

    def write_model(self, fold: int, unit: str, path: Path) -> float:
        """Writes the n-gram model of a fold's training data. Returns its mixture share."""
        with write_text(text := path.with_suffix(".txt")) as file:
            file.writelines(f"{' '.join(self._references[x])}\n\n" for x in self._training(fold))
        return write_domain_model([text], unit, path)

    def rules(
        self, hypotheses: Mapping[int, Sequence[Words]], maker: RuleMaker
    ) -> dict[int, RuleSet]:
        """The rules for each fold, and for `ALL`, from each utterance's best hypotheses."""
        pairs = {index: Pair(texts, self._words[index]) for index, texts in hypotheses.items()}
        phrases = confused_phrases(pairs.values())
        whole, rules = count_rules(pairs.values(), phrases), {}
        for fold in (*self.names, ALL):
            own = count_rules((x for at, x in pairs.items() if not self.trains(at, fold)), phrases)
            words = {word for index in self._training(fold) for word in self._words[index]}
            rules[fold] = maker.rules(whole - own, sorted(words))
        return rules

    def _training(self, fold: int) -> Iterator[int]:
        return (index for index in self.of if self.trains(index, fold))
