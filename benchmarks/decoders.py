"""Errors and speed with lists and text in the searches of other libraries.

python -m benchmarks.decoders PART DATA WORK [--asr MODEL] [--only SET] [--utterances N]

PART is sets, speed, lists or untuned. Transcripts are kept in WORK, so a run that is stopped goes
on where it was. It needs openai-whisper and faster-whisper. The sets dev and test of `untuned` need
--librispeech, the folder of test-clean. All runs have one thread.
"""

import functools
import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import soundfile
import torch
import transformers
import whisper
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

import rescore
from benchmarks.audio import (
    ENGLISH,
    Bench,
    Records,
    Texts,
    command_for,
    errors,
    has_loop,
    samples_of,
    spread,
)
from benchmarks.measure import print_header, print_row
from examples import faster_whisper_lists
from rescore.decode.whisper import ROOT, TokenTree, Whisper
from rescore.formats.audio import RATE

BEAMS = 4
# From the names of the weights in transformers to those in openai-whisper.
RENAMED = {
    r"layers": "blocks",
    r"self_attn_layer_norm": "attn_ln",
    r"encoder_attn_layer_norm": "cross_attn_ln",
    r"final_layer_norm": "mlp_ln",
    r"encoder\.layer_norm": "encoder.ln_post",
    r"layer_norm": "ln",
    r"self_attn": "attn",
    r"encoder_attn": "cross_attn",
    r"q_proj": "query",
    r"k_proj": "key",
    r"v_proj": "value",
    r"out_proj": "out",
    r"fc1": "mlp.0",
    r"fc2": "mlp.2",
    r"embed_positions\.weight": "positional_embedding",
    r"embed_tokens": "token_embedding",
}


def as_openai(model: Any) -> Any:
    """The same weights, as a model of openai-whisper."""
    config = model.config
    audio = config.max_source_positions, config.d_model, config.encoder_attention_heads
    text = config.max_target_positions, config.d_model, config.decoder_attention_heads
    sizes = *audio, config.encoder_layers, config.vocab_size, *text, config.decoder_layers
    other = whisper.Whisper(whisper.ModelDimensions(config.num_mel_bins, *sizes))

    def renamed(name: str) -> str:
        return functools.reduce(lambda x, pair: re.sub(*pair, x), RENAMED.items(), name)

    other.load_state_dict({renamed(name): x for name, x in model.model.state_dict().items()})
    return other.eval()


class SharedNetwork:
    """One utterance's logits. The searches share them, which saves most of the time."""

    def __init__(self, network: Whisper, encoded: Tensor) -> None:
        self._tree, self._nodes, self._logits = TokenTree(network, encoded), {(): ROOT}, []

    def logits(self, tokens: Tensor, _: object = None) -> Tensor:
        """`[rows, 1, vocabulary]`, after `tokens`, `[rows, length]`."""
        rows = list(map(tuple, tokens.tolist()))
        starts = (row[: at + 1] for row in rows if row not in self._nodes for at in range(len(row)))
        if new := [x for x in dict.fromkeys(starts) if x not in self._nodes]:
            self._nodes |= {x: node for node, x in enumerate(new, len(self._tree))}
            self._logits += self._tree.grow(
                [self._nodes[x[:-1]] for x in new], [x[-1] for x in new]
            )
        return torch.stack([self._logits[self._nodes[row]] for row in rows])[:, None]

    def rearrange_kv_cache(self, _: object = None) -> None:
        """openai-whisper asks for it, but there is no cache."""

    cleanup_caching = rearrange_kv_cache


def sets(bench: Bench) -> None:
    """The libraries' own searches, on our network in int8. `speed` runs theirs, and compares."""
    folder, processor = bench.speech, transformers.WhisperProcessor.from_pretrained(bench.asr)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(bench.asr)
    network, other = Whisper(model, "int8"), as_openai(model)
    steering = {
        "names": {
            "its list": {"boost": folder / "names.boost.txt"},
            "unrelated list": {"boost": folder / "unrelated.boost.txt"},
        },
        "prompts-en": {"its text": {"text": folder / "prompts-en.text.txt"}},
        "an4": {"its text": {"text": folder / "an4.text.txt"}},
    }

    def transcripts(name: str, record: dict[str, Any], steered: dict[str, Any]) -> Texts:
        features = processor(samples_of(record), sampling_rate=RATE, return_tensors="pt")
        encoded = network.encode(features.input_features[0])
        shared, texts = SharedNetwork(network, encoded), {}

        @functools.wraps(type(model).forward.__get__(model))
        def forward(decoder_input_ids: Tensor, **_: Any) -> Any:
            return Seq2SeqLMOutput(logits=shared.logits(decoder_input_ids))

        model.forward = forward
        for label, (processors, decode) in steered.items():
            for search, beams in (("generate, greedy", 1), ("generate, beams", BEAMS)):
                [tokens] = model.generate(
                    encoder_outputs=BaseModelOutput(encoded[None]),
                    logits_processor=processors,
                    language="en",
                    num_beams=beams,
                    use_cache=False,
                )
                texts[f"{search}: {label}"] = processor.decode(tokens, skip_special_tokens=True)
            if name == "names" and label != "unrelated list":
                with mock.patch("whisper.decoding.PyTorchInference", lambda *_: shared):
                    result = decode(encoded, language="en", beam_size=BEAMS, fp16=False)
                texts[f"openai-whisper, beams: {label}"] = result.text
        return texts

    print_header(["Set", "Search", "Words", "Errors", "On listed words", "Loops"])
    names = (folder / "names.boost.txt").read_text().split()
    for name in bench.only or steering:
        steered = {"alone": (None, functools.partial(whisper.decode, other))}
        for label, flags in steering[name].items():
            (rescorer := rescore.Rescorer.load(**flags)).steer(other)
            steered[label] = rescorer.logits_processor(processor), other.decode
        records = bench.records(name)
        kept: dict[str, Any] = bench.kept(
            f"{name}, decoders",
            records,
            lambda some, name=name, steered=steered: {
                x["id"]: transcripts(name, x, steered) for x in some
            },
        )
        for search in sorted(kept[records[0]["id"]]):
            found = {key: texts[search] for key, texts in kept.items()}
            whole, listed = errors(records, found, lambda _: names, ENGLISH)
            loops = sum(has_loop(found[each["id"]], each["text"]) for each in records)
            print_row(name, search, whole.words, whole.errors, listed.errors, loops)


def speed(bench: Bench) -> None:
    """The libraries as they come, in turn on each utterance. A first call is not counted."""
    processor = transformers.WhisperProcessor.from_pretrained(bench.asr)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(bench.asr)
    rescorer = rescore.Rescorer.load(boost=bench.speech / "names.boost.txt")
    plain, steered = as_openai(model), as_openai(model)
    steering, silence = (
        rescorer.logits_processor(processor),
        torch.zeros(1, model.config.num_mel_bins, 3000),
    )
    rescorer.steer(steered)
    model.generate(silence, language="en", max_new_tokens=2, logits_processor=steering)
    steered.decode(silence, language="en", sample_len=2, fp16=False)

    def generate(processors: Any, features: Tensor) -> str:
        settings = {"language": "en", "num_beams": BEAMS, "logits_processor": processors}
        return processor.decode(model.generate(features, **settings)[0], skip_special_tokens=True)

    def decode(model: Any, features: Tensor) -> str:
        return model.decode(features[0], language="en", beam_size=BEAMS, fp16=False).text

    systems: dict[str, Callable[[Tensor], str]] = {
        "generate, beams: alone": functools.partial(generate, None),
        "generate, beams: its list": functools.partial(generate, steering),
        "openai-whisper, beams: alone": functools.partial(decode, plain),
        "openai-whisper, beams: its list": functools.partial(decode, steered),
    }
    path = bench.work / f"{Path(bench.asr).name} names, decoders.json"
    of_sets = json.loads(path.read_text()) if path.exists() else {}
    tallies = {name: SimpleNamespace(seconds=0.0, alike=0) for name in systems}
    for record in spread(bench.records("names"), bench.utterances or 10):
        features = processor(samples_of(record), sampling_rate=RATE, return_tensors="pt")
        for name, system in systems.items():
            began, text = time.process_time(), system(features.input_features)
            tallies[name].seconds += time.process_time() - began
            tallies[name].alike += text == of_sets.get(record["id"], {}).get(name)
    print_header(["Search", "CPU seconds", "Against it alone", "Transcripts as in sets"])
    for name, tally in tallies.items():
        alone = tallies[name.replace("its list", "alone")]
        print_row(name, tally.seconds, tally.seconds / alone.seconds, tally.alike)


def lists(bench: Bench) -> None:
    """faster-whisper's lists, as the example writes them. An utterance may have several."""
    records, folder = bench.records("names"), bench.speech
    kept: dict[str, Any] = bench.kept(
        "names, lists",
        records,
        lambda some: {
            x["id"]: list(faster_whisper_lists.records(bench.faster, Path(x["audio_filepath"])))
            for x in some
        },
    )
    lines = [line for record in records for line in kept[record["id"]]]
    systems = {
        "its best": {line["id"]: line["hypotheses"][0]["text"] for line in lines},
        "no flags": rescore.run(lines).transcripts,
        "its list": rescore.run(lines, boost=folder / "names.boost.txt").transcripts,
        "unrelated list": rescore.run(lines, boost=folder / "unrelated.boost.txt").transcripts,
    }
    names = (folder / "names.boost.txt").read_text().split()
    print_header(["faster-whisper", "Words", "Errors", "On listed words"])
    for name, texts in systems.items():
        found = {x["id"]: " ".join(texts[line["id"]] for line in kept[x["id"]]) for x in records}
        whole, listed = errors(records, found, lambda _: names, ENGLISH)
        print_row(name, whole.words, whole.errors, listed.errors)


def untuned(bench: Bench) -> None:
    """faster-whisper's lists of whole utterances, of those that fit its window."""

    def listed(some: Records) -> dict[str, Any]:
        nbest = functools.partial(faster_whisper_lists.nbest, bench.faster, language="en")
        return {each["id"]: nbest(samples_of(each)) for each in some}

    print_header(["Set", "Utterances", "Words", "Its own best", "No flags", "p"])
    for name in bench.only or ("dev", "test", "prompts-en", "an4"):
        records = bench.speakers(name) if name in ("dev", "test") else bench.records(name)
        longest = faster_whisper_lists.LONGEST
        records = [x for x in records if soundfile.info(x["audio_filepath"]).duration <= longest]
        kept: dict[str, Any] = bench.kept(f"{name}, whole lists", records, listed)
        lines = [{"id": each["id"], "hypotheses": kept[each["id"]]} for each in records]
        references = {each["id"]: each["text"] for each in records}
        own = {line["id"]: line["hypotheses"][0]["text"] for line in lines}
        found = rescore.run(lines).transcripts
        counted = rescore.wer(references, found, against=own, normalizer="english")
        counts = counted.words, counted.against.errors, counted.errors
        print_row(name, len(lines), *counts, f"{counted.paired.p_value:.3f}")


PARTS = {each.__name__: each for each in (sets, speed, lists, untuned)}


if __name__ == "__main__":
    with torch.no_grad():
        command_for(PARTS, __doc__)()
