"""Speech recognisers that `transformers` loads, each with the search that suits it."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import langcodes
import numpy as np
import torch
import transformers
from torch import Tensor

from rescore.decode.attention import AttentionSearch, Rules
from rescore.decode.beam import Found, Limits, Prefix, TokenTexts, lattice_of, timed_words
from rescore.decode.long_form import Speech
from rescore.decode.scorer import TokenScorer
from rescore.decode.steering import written_language
from rescore.decode.transducer import Transducer, greedy_path, token_frames, transducer_search
from rescore.decode.whisper import FRAME_SHIFT, ROOT, TokenTree, Whisper
from rescore.formats.audio import RATE, Samples
from rescore.formats.ctc.emissions import Emissions, Frames
from rescore.formats.vocabulary import Vocabulary
from rescore.lattice.lattice import Lattice
from rescore.lattice.utterance import Word
from rescore.lm.names import Pretrained
from rescore.lm.neural.linear import find_device, has_onednn
from rescore.lm.pretrained.loading import loading, replace_products, require_safetensors
from rescore.text.frequency import ENGLISH
from rescore.utils.arrays import Floats
from rescore.utils.errors import InputError, quote

# What steers the search in a language.
Steer = Callable[[str], TokenScorer]

_LETTERS_IN_A_SECOND = 30  # twice the usual; a hypothesis with more is a loop
_UNDETERMINED = "und"  # ISO 639's code
# Whisper's own test for a segment without speech: its token for that is likely, and its words not.
_NO_SPEECH, _LOWEST_FOR_A_TOKEN = math.log(0.6), -1.0
_LEAST_SECONDS = 1.0
_LIKELY_LANGUAGE = 4.0  # the head start of the language that is expected, in natural logs
_LONGEST_PAUSE_IN_A_WORD = 0.2  # seconds
_FOR_THE_LAST_SIDE = 5.0  # of such a pause


class Language(NamedTuple):
    """What is known of the language before a segment is heard. Each is a code such as "it"."""

    given: str | None = None
    likely: str | None = None
    needs_proof: bool = False  # that is, the words must bear `likely` out


class Searched(NamedTuple):
    """One segment, with times from the start of its recording."""

    greedy: Lattice
    lattice: Lattice
    language: str
    is_cut_off: bool = False  # by the most tokens that the model can write
    is_language_assumed: bool = False  # another was likelier, but for the head start


class AttentionRecogniser:
    """Any Whisper, multilingual or English."""

    def __init__(self, model: Any, processor: Any, precision: str) -> None:
        self._network, self._features = Whisper(model, precision), processor.feature_extractor
        self.texts = _texts_of(processor.tokenizer, model.config.vocab_size)
        settings = model.generation_config
        self._most_tokens = model.config.max_target_positions
        self._ids = ids = processor.tokenizer.get_vocab()
        named = getattr(settings, "lang_to_id", None) or {}
        if not getattr(settings, "is_multilingual", model.config.vocab_size >= 51865):
            named = {}
        elif not named:  # a fine-tuned model may have lost them
            between = range(ids["<|startoftranscript|>"] + 1, ids["<|translate|>"])
            named = {name: token for name, token in ids.items() if token in between}
        self._languages = {name.strip("<|>"): token for name, token in named.items()}
        self._end = end = ids["<|endoftext|>"]
        self._barred = torch.zeros((2, model.config.vocab_size), device=model.device)
        self._barred[:, [*(settings.suppress_tokens or ())]] = -torch.inf
        self._barred[:, end + 1 :] = self._barred[1, end] = -torch.inf
        self._barred[1, [*(settings.begin_suppress_tokens or ())]] = -torch.inf

    @torch.inference_mode()
    def encode(self, speech: Speech) -> Tensor:
        """The encoder's output, `[frames, units]`."""
        features = self._features(speech.samples, sampling_rate=RATE, return_tensors="pt")
        return self._network.encode(features.input_features[0])

    @torch.inference_mode()
    def decode(
        self, speech: Speech, encoded: Tensor, language: Language, steer: Steer, limits: Limits
    ) -> Searched | None:
        """Searches a segment, given what `encode` made of it. None if it hears no speech."""
        tree, ids = TokenTree(self._network, encoded), self._ids
        first, code = self._first_logp(tree), language.given or ENGLISH
        if code not in (known := self._languages or [ENGLISH]):
            raise InputError(f"the recogniser has no language {quote(code)}: {', '.join(known)}")
        detected = code
        if self._languages and not language.given:
            logp = self._by_language(first)
            detected = max(logp, key=logp.__getitem__)
            code = max(logp, key=lambda x: logp[x] + _LIKELY_LANGUAGE * (x == language.likely))
        task = [self._languages[code], ids["<|transcribe|>"]] if self._languages else []
        prompt = [*task, ids["<|notimestamps|>"]]
        logits = tree.grow(range(len(prompt)), prompt)[-1]
        most_letters = _LETTERS_IN_A_SECOND * max(speech.seconds, _LEAST_SECONDS)
        barred, barred_first = self._barred
        rules = Rules(self._end, barred, barred_first, self._most_tokens - len(tree), most_letters)
        found = AttentionSearch(tree, logits, rules, self.texts, steer(code), limits).run()
        frames = min(max(round(speech.seconds / FRAME_SHIFT), 1), len(encoded))

        def spans(prefix: Prefix) -> Floats:
            assert prefix.parent
            edges = tree.first_frames(prefix.parent.network.node, len(prefix.line()) - 1, frames)
            return FRAME_SHIFT * np.stack([edges[:-1], edges[1:]], 1)

        best, is_silent = found.finished[0], first[ids["<|notimestamps|>"] - 1] > _NO_SPEECH
        if is_silent and best.logp < _LOWEST_FOR_A_TOKEN * len(best.line()):
            return None
        searched = _searched(found, self.texts, spans, speech, code)
        is_cut_off = len(found.greedy.line()) >= rules.most_tokens
        return searched._replace(is_cut_off=is_cut_off, is_language_assumed=code != detected)

    @torch.inference_mode()
    def languages(self, speech: Speech) -> dict[str, float]:
        """The log-probability of each language that a multilingual model knows."""
        return self._by_language(self._first_logp(TokenTree(self._network, self.encode(speech))))

    def _first_logp(self, tree: TokenTree) -> Tensor:
        return tree.grow([ROOT], [self._ids["<|startoftranscript|>"]])[0].log_softmax(0)

    def _by_language(self, first_logp: Tensor) -> dict[str, float]:
        logp = first_logp[list(self._languages.values())].log_softmax(0)
        return dict(zip(self._languages, logp.tolist(), strict=True))


class TransducerRecogniser:
    """Parakeet TDT or RNN-T. It finds the language by itself, and cannot be told it."""

    def __init__(self, model: Any, processor: Any, precision: str) -> None:
        self._network, self._features = Transducer(model, precision), processor.feature_extractor
        self.texts = _texts_of(processor.tokenizer, model.config.vocab_size)
        stride = self._features.hop_length * model.config.encoder_config.subsampling_factor
        self._frame_shift = stride / RATE

    @torch.inference_mode()
    def encode(self, speech: Speech) -> Tensor:
        """The encoder's output, `[frames, units]`."""
        model = self._network.model
        features = self._features(speech.samples, sampling_rate=RATE, return_tensors="pt")
        output = model.get_audio_features(**features.to(model.device))
        frames: Tensor = output.pooler_output[0, : int(output.attention_mask.sum())]
        return frames

    @torch.inference_mode()
    def decode(
        self, speech: Speech, encoded: Tensor, language: Language, steer: Steer, limits: Limits
    ) -> Searched:
        """Searches a segment, given what `encode` made of it."""
        network, texts = self._network, self.texts
        greedy = greedy_path(network, encoded, texts)
        code = language.given or written_language(greedy.words) or language.likely or _UNDETERMINED
        found = transducer_search(network, encoded, greedy, texts, steer(code), limits)
        return _searched(found, texts, lambda x: self._frame_shift * token_frames(x), speech, code)


class CtcRecogniser:
    """wav2vec2, HuBERT, MMS, Parakeet CTC and the like. It gives emissions for the CTC search."""

    def __init__(self, model: Any, processor: Any, precision: str) -> None:
        self._model, self._features = model, processor.feature_extractor
        self._tokenizer = processor.tokenizer
        self.has_adapters = bool(getattr(model.config, "adapter_attn_dim", None))  # as in MMS
        replace_products(model, precision)

    @torch.inference_mode()
    def frames(self, speech: Speech) -> Frames:
        """A segment's emissions, which count their frames from the start of the recording."""
        logits, shift = self._logits(speech.samples), self._frame_shift
        blank = self._model.config.pad_token_id
        frames = Emissions(logits, self._tokenizer, blank=blank, frame_shift=shift).frames
        return replace(frames, offset=round(speech.start / shift))

    @cached_property
    def _frame_shift(self) -> float:
        """Each kind of model states it in its own way, so it is measured."""
        short, long = (len(self._logits(np.ones(x * RATE // 100, np.float32))) for x in (64, 192))
        return 1.28 / (long - short)

    def _logits(self, samples: Samples) -> Tensor:
        features = self._features(samples, sampling_rate=RATE, return_tensors="pt")
        logits: Tensor = self._model(**features.to(self._model.device)).logits[0]
        return logits


TokenRecogniser = AttentionRecogniser | TransducerRecogniser
Recogniser = TokenRecogniser | CtcRecogniser


@lru_cache(maxsize=3)
def load_recogniser(
    source: Path | str, device: str, precision: str | None, adapter: str | None = None
) -> Recogniser:
    """From a folder or the hub. `adapter` is the language, for a model with weights for each.

    Recent ones are kept, so that forked workers and the folds of `learn` share them.
    """
    place, safely = find_device(device), {"trust_remote_code": False}
    with loading(Pretrained(source)):
        config = transformers.AutoConfig.from_pretrained(source, **safely)
        kind, loader = _kind_of(config)
        require_safetensors(Pretrained(source))
        model = loader.from_pretrained(source, dtype=torch.float32, use_safetensors=True, **safely)
        processor = SimpleNamespace(
            feature_extractor=transformers.AutoFeatureExtractor.from_pretrained(source, **safely),
            tokenizer=transformers.AutoTokenizer.from_pretrained(source, **safely),
        )
        if (rate := processor.feature_extractor.sampling_rate) != RATE:
            raise ValueError(f"it takes {rate} samples a second, not {RATE}")
        if adapter:  # MMS names languages in three letters
            code = langcodes.get(adapter).to_alpha3() if len(adapter) == 2 else adapter
            processor.tokenizer.set_target_lang(code)
            model.load_adapter(code, use_safetensors=True)
        fastest = "int8" if has_onednn() and place.type == "cpu" else "fp32"
        return kind(model.to(place).eval(), processor, precision or fastest)


def _kind_of(config: Any) -> tuple[type[Recogniser], Any]:
    """The recogniser's class, and the class of `transformers` that loads its model."""
    match config.model_type:
        case "whisper":
            return AttentionRecogniser, transformers.WhisperForConditionalGeneration
        case "parakeet_tdt":
            return TransducerRecogniser, transformers.ParakeetForTDT
        case "parakeet_rnnt":
            return TransducerRecogniser, transformers.ParakeetForRNNT
    if any(name.endswith("ForCTC") for name in config.architectures or ()):
        return CtcRecogniser, transformers.AutoModelForCTC
    raise ValueError(f"it is a {config.model_type} model, not Whisper, Parakeet or a CTC model")


def _texts_of(tokenizer: Any, size: int) -> TokenTexts:
    spellings = Vocabulary.of(tokenizer).spellings
    return TokenTexts([*spellings, *[b""] * (size - len(spellings))])


def _searched(
    found: Found, texts: TokenTexts, spans: Callable[[Prefix], Floats], speech: Speech, code: str
) -> Searched:
    def lattice(found: Found) -> Lattice:
        best = found.finished[0]
        words = [_within_voice(x, speech) for x in timed_words(best, texts, spans(best))]
        timed = [word.shifted(speech.start) for word in words]
        return lattice_of(found, texts, timed, (speech.start, speech.start + speech.seconds))

    greedy = lattice(Found(found.greedy, [found.greedy], []))
    return Searched(replace(greedy, columns={}), lattice(found), code)


def _within_voice(word: Word, speech: Speech) -> Word:
    """An alignment gives each pause to some word, which keeps only one side of it.

    That is mostly the word after the pause, so an earlier side needs far more voice.
    """
    starts, ends = np.clip(speech.spans, word.start, word.end).T
    starts, ends = starts[ends > starts], ends[ends > starts]
    if not len(starts):
        start, end = (float(min(time, speech.seconds)) for time in (word.start, word.end))
        return word._replace(start=start, end=end)
    cuts = np.flatnonzero(starts[1:] - ends[:-1] > _LONGEST_PAUSE_IN_A_WORD)
    starts, ends = starts[np.append(0, cuts + 1)], ends[np.append(cuts, -1)]
    voice = ends - starts
    voice[-1] *= _FOR_THE_LAST_SIDE
    return word._replace(start=float(starts[voice.argmax()]), end=float(ends[voice.argmax()]))
