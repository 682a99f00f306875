"""What training is given: attributes, files of labelled sentences, options and phases."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rescore.text.sentences import prose_sentences
from rescore.utils.errors import InputError, UsageError, name_some, quote
from rescore.utils.reading import read_lines

SETTLED_BY_INIT = frozenset({"vocab_size", "embedding", "hidden", "latent", "epochs"})

DISCRIMINATORS, AUTOENCODER, WAKE_SLEEP = "discriminators", "autoencoder", "wake-sleep"

_USUAL_STEPS, _MOST_EPOCHS = 3500, 40
_PASSES_OVER_LABELS, _MOST_DISCRIMINATOR_STEPS = 8, 5000
_MOST_WAKE_SLEEP_STEPS = 600
_WARM_UP, _KL_ANNEALING = 0.02, 0.3  # parts of the autoencoder's phase
_WAKE_SLEEP_RATE, _WAKE_SLEEP_WARM_UP = 0.25, 20  # a share of the peak, and steps
_LAST_TEMPERATURE = 0.5

_MOST_VALUES, MOST_WORDS = 50, 500
_FORM = "each line is a value, a tab and a sentence, with no header"

Labels = Path | Mapping[str, Iterable[str]]  # a file, or each value's sentences


def plain_name(typed: str) -> str:
    """An attribute or a value as it is stored: in lower case, with single spaces."""
    return " ".join(typed.lower().split())


def place_of(typed: str, names: list[str], fault: str) -> int:
    """The index of a typed name. Another is a `UsageError` that opens with `fault`."""
    if (name := plain_name(typed)) not in names:
        raise UsageError(f"{fault} {quote(typed)}; choose from {name_some(names, len(names))}.")
    return names.index(name)


class Example(NamedTuple):
    """One labelled sentence."""

    value: str  # in lower case
    words: list[str]


def read_labels(attribute: str, source: Labels, rules_version: int = 0) -> list[Example]:
    """Reads and checks an attribute's sentences. With a `rules_version`, they are prose."""
    path = source if isinstance(source, Path) else Path(f"labels[{attribute!r}]")
    examples, first_lines = [], dict[str, int | None]()
    for line, typed, sentence in _entries(source):
        value, words = plain_name(typed), sentence.split()
        if not (words and value and value.isprintable()):
            raise InputError(f"{quote(typed)} needs a value and a sentence; {_FORM}", path, line)
        if len(words) > MOST_WORDS:
            raise InputError(f"a labelled sentence has at most {MOST_WORDS} words", path, line)
        first_lines.setdefault(value, line)
        if len(first_lines) > _MOST_VALUES:
            found = name_some(list(first_lines), 3)
            raise InputError(f"there are over {_MOST_VALUES} values ({found}); {_FORM}", path, line)
        if rules_version:
            words = [word for each in prose_sentences([sentence], rules_version) for word in each]
        examples.append(Example(value, words))
    counts = Counter(example.value for example in examples)
    if len(counts) < 2:
        found = f"only {name_some(list(counts))}" if counts else "none"
        raise InputError(f"{attribute} needs two values or more, and has {found}", path)
    for value in (value for value, count in counts.items() if count == 1):
        message = f"the value {quote(value)} has only one sentence; {_FORM}"
        raise InputError(message, path, first_lines[value])
    return examples


def _entries(source: Labels) -> Iterator[tuple[int | None, str, str]]:
    if not isinstance(source, Path):
        yield from ((None, value, each) for value in source for each in source[value])
        return
    for number, line in read_lines(source):
        if line:
            value, *rest = line.split("\t" if "\t" in line else None, 1)
            yield number, value, "".join(rest)


@dataclass(frozen=True)
class ControllableSettings:
    """The hyperparameters. Checkpoints store these fields' names."""

    epochs: int | None = None
    wake_sleep_steps: int | None = None
    batch_size: int = 64
    learning_rate: float = 0.004
    word_dropout: float = 0.1
    free_nats: float = 8.0
    attribute_weight: float = 2.0  # the paper's lambda_c
    independence_weight: float = 0.1  # lambda_z
    sleep_weight: float = 0.1  # lambda_u
    seed: int = 1


class Moment(NamedTuple):
    """One step's phase, and the rate, weight and temperature that it is taken with."""

    phase: str
    step: int  # within the phase
    steps: int
    rate: float  # a share of the peak
    kl_weight: float = 1.0
    temperature: float = 1.0


@dataclass(frozen=True)
class Schedule:
    """The steps of each phase."""

    discriminators: int
    autoencoder: int
    wake_sleep: int

    @classmethod
    def suiting(
        cls,
        options: ControllableSettings,
        sentences: int,
        labelled: int,
        *,
        is_trained: bool = False,
    ) -> "Schedule":
        """The schedule for that much text and labels. A trained model gets only wake-sleep."""
        batches = math.ceil(sentences / options.batch_size)
        steps = batches * (options.epochs or min(math.ceil(_USUAL_STEPS / batches), _MOST_EPOCHS))
        first = math.ceil(_PASSES_OVER_LABELS * labelled / options.batch_size)
        if (last := options.wake_sleep_steps) is None:
            last = min(math.ceil(steps / 4), _MOST_WAKE_SLEEP_STEPS)
        if is_trained:
            return cls(0, 0, last)
        return cls(min(max(first, steps // 20), _MOST_DISCRIMINATOR_STEPS), steps, last)

    @property
    def steps(self) -> int:
        """Those of all the phases together."""
        return self.discriminators + self.autoencoder + self.wake_sleep

    def at(self, step: int) -> Moment:
        """The settings of a step, counted from the start of training."""
        if step < self.discriminators:
            return Moment(DISCRIMINATORS, step, self.discriminators, 1 - step / self.discriminators)
        if (step := step - self.discriminators) < self.autoencoder:
            part = (step + 0.5) / self.autoencoder
            rate = min(part / _WARM_UP, 1, 2 * (1 - part))
            return Moment(AUTOENCODER, step, self.autoencoder, rate, min(part / _KL_ANNEALING, 1))
        part = (step := step - self.autoencoder) / self.wake_sleep
        rate = _WAKE_SLEEP_RATE * min((step + 1) / _WAKE_SLEEP_WARM_UP, 1 - part)
        return Moment(WAKE_SLEEP, step, self.wake_sleep, rate, temperature=_LAST_TEMPERATURE**part)
