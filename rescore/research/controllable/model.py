"""A controllable model, its file, and the sentences that it gives under attribute codes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rescore.lm.interface import END, UNKNOWN
from rescore.lm.model_file import CONTROLLABLE
from rescore.lm.neural.storage import TensorFile
from rescore.research.controllable.networks import Networks, Sizes
from rescore.research.controllable.settings import place_of
from rescore.research.sampling import Chooser
from rescore.text.normalize import RULES_VERSION, case_forms, training_words
from rescore.utils.errors import InputError, UsageError, quote

_FILE = TensorFile(CONTROLLABLE, version=1)
_LARGEST_NORM = 1e8
_ROWS = 256  # sentences that are generated together


@dataclass
class ControllableModel:
    """Trained networks, with their vocabulary and the values of their attributes."""

    networks: Networks
    words: list[str]  # `</s>`, `<unk>`, and then by falling count
    attributes: dict[str, dict[str, float]]  # each value's share of the text: the prior p(c)
    rules_version: int = 0  # of `--normalize`, or 0


def save_controllable(model: ControllableModel, path: Path) -> None:
    """Writes the model as safetensors."""
    header = {
        "vocabulary": len(model.words),
        "parameters": sum(weight.numel() for weight in model.networks.parameters()),
        "attributes": model.attributes,
        "shape": asdict(model.networks.sizes),
        "rules_version": model.rules_version,
    }
    spellings = torch.from_numpy(
        np.frombuffer(bytearray("\n".join(model.words).encode()), np.uint8)
    )
    _FILE.write(path, header, {**model.networks.state_dict(), "words": spellings})


def load_controllable(path: Path) -> ControllableModel:
    """Reads a model onto the CPU, and checks its sizes and weights."""
    with _FILE.read(path) as (header, tensors):
        words = tensors.pop("words").numpy().tobytes().decode().split("\n")
        attributes = {name: dict(shares) for name, shares in header["attributes"].items()}
        priors = [list(shares.values()) for shares in attributes.values()]
        if not 0 < len(priors) <= len(tensors) or len(words) < 3:
            raise ValueError("its sizes disagree")
        if (rules_version := int(header["rules_version"])) > RULES_VERSION:
            raise InputError("this model's normalisation needs a newer release of rescore", path)
        if not all(sum(prior) > 0 and all(0 <= x <= 1 for x in prior) for prior in priors):
            raise ValueError("an attribute's shares are not probabilities")
        weights = {name: x.to(torch.float32, copy=True) for name, x in tensors.items()}
        if not all(weight.norm() < _LARGEST_NORM for weight in weights.values()):
            raise ValueError("a weight is not a number, or is huge")
        with torch.device("meta"):  # the header's sizes take no memory until the weights match them
            networks = Networks(len(words), Sizes(**header["shape"]), list(map(len, priors)))
        networks.load_state_dict(weights, assign=True)
        return ControllableModel(networks, words, attributes, rules_version)


class ControlledSampler:
    """Generates sentences with some attributes `fixed`, and the others drawn from their priors.

    Each draw has its own z. It gives one sentence, or one for each value that is varied.
    """

    def __init__(
        self,
        model: ControllableModel,
        chooser: Chooser,
        prompt: Sequence[str],
        fixed: Mapping[str, str],
        varied: str | None,
    ) -> None:
        self._model, self._chooser, self._names = model, chooser, list(model.attributes)
        self._fixed: dict[int, int] = {}
        for name, value in fixed.items():
            if (attribute := self._attribute(name)) in self._fixed:
                raise UsageError(f"{quote(name)} is given twice.")
            values = list(model.attributes[self._names[attribute]])
            self._fixed[attribute] = place_of(
                value, values, f"{self._names[attribute]} has no value"
            )
        self._varied = None if varied is None else self._attribute(varied)
        if self._varied in self._fixed:
            raise UsageError(f"{quote(varied)} cannot be both set and varied.")
        self.values = [] if self._varied is None else [*model.attributes[self._names[self._varied]]]

        numbers = {word: number for number, word in enumerate(model.words) if number != END}
        if model.rules_version:
            prompt = training_words(" ".join(prompt), model.rules_version)
        self._prompt = [
            next((numbers[form] for form in case_forms(word) if form in numbers), UNKNOWN)
            for word in prompt
        ]
        self.unknown = [x for x, at in zip(prompt, self._prompt, strict=True) if at == UNKNOWN]

    def sentences(self, draws: int, most_words: int) -> Iterator[list[str]]:
        """The words after the prompt, for each draw and each value that is varied."""
        together = max(_ROWS // max(len(self.values), 1), 1)
        for first in range(0, draws, together):
            generators = self._chooser.generator.spawn(min(together, draws - first))
            for row in self._batch(generators, most_words).tolist():
                yield [self._model.words[word] for word in takewhile(END.__ne__, row)]

    def _batch(self, generators: Sequence[np.random.Generator], most_words: int) -> Tensor:
        """Each draw has a generator, so that it depends on neither the others nor the codes."""
        networks, variants = self._model.networks, max(len(self.values), 1)
        temperature, top_k = self._chooser.temperature, self._chooser.top_k

        def for_variants(rows: Sequence[object]) -> Tensor:
            return (
                torch.from_numpy(np.array(rows)).to(networks.device).repeat_interleave(variants, 0)
            )

        def choose(logits: Tensor) -> Tensor:
            """With the same Gumbel noise, variants differ only where their codes make them."""
            if top_k and top_k < logits.shape[1]:
                logits = logits.masked_fill(logits < logits.topk(top_k).values[:, -1:], -torch.inf)
            if temperature:
                noise = for_variants([each.gumbel(size=logits.shape[1]) for each in generators])
                logits = logits + temperature * noise
            return logits.argmax(1)

        z = for_variants([x.standard_normal(networks.sizes.latent, np.float32) for x in generators])
        chosen = for_variants(list(map(self._codes, generators)))
        if self._varied is not None:
            chosen[:, self._varied] = torch.arange(variants).repeat(len(generators))
        condition = networks.condition(z, chosen)
        return networks.generator.generate(condition, choose, most_words, self._prompt).words

    def _codes(self, generator: np.random.Generator) -> list[int]:
        priors = (np.array([*shares.values()]) for shares in self._model.attributes.values())
        drawn = [int(generator.choice(len(prior), p=prior / prior.sum())) for prior in priors]
        return [self._fixed.get(at, value) for at, value in enumerate(drawn)]

    def _attribute(self, name: str) -> int:
        return place_of(name, self._names, "this model has no attribute")
