"""Decode the demo's speech with PocketSphinx, into one SLF lattice per utterance.

`lattices/README.md` has the commands, and says what the speech is.
"""

import gzip
import itertools
import re
import wave
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from pocketsphinx import Decoder
from scipy.signal import resample_poly

SAMPLE_RATE = 16_000
VOICES = ("ljspeech", "john")
SENTENCES_PER_DOCUMENT = 20
SENTENCE_LENGTHS = range(5, 26)

Speech = tuple[str, str, bytes]  # id, reference, 16-bit samples


def recorded_speech(testdata: Path) -> Iterator[Speech]:
    for name, listing in (("librivox", "transcription"), ("cards", "cards.transcription")):
        lines = re.findall(r"<s> (.*?) +</s> \((.*)\)", (testdata / name / listing).read_text())
        for number, (reference, stem) in enumerate(lines):
            with wave.open(str(testdata / name / f"{stem}.wav")) as audio:
                yield f"{name}-{number:02}", reference, audio.readframes(audio.getnframes())


def load_voice(name: str) -> PiperVoice:
    model = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    hf_hub_download("rhasspy/piper-voices", f"{model}.json")
    return PiperVoice.load(hf_hub_download("rhasspy/piper-voices", model))


def synthetic_speech(held_out: Path) -> Iterator[Speech]:
    """Sentences are chosen by position and length alone, before anything is decoded."""
    documents = gzip.decompress(held_out.read_bytes()).decode().lower().strip().split("\n\n")
    voices = itertools.cycle([load_voice(name) for name in VOICES])
    repeatable = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    for document_number, (document, voice) in enumerate(zip(documents, voices, strict=False)):
        sentences = [line for line in document.split("\n") if len(line.split()) in SENTENCE_LENGTHS]
        for number, sentence in enumerate(sentences[:SENTENCES_PER_DOCUMENT]):
            chunks = voice.synthesize(f"{sentence}.", repeatable)
            audio = np.concatenate([chunk.audio_float_array for chunk in chunks])
            audio = resample_poly(audio, SAMPLE_RATE, voice.config.sample_rate)
            samples = (np.pad(audio, SAMPLE_RATE // 4) * 24_000).astype("<i2")
            yield f"synthetic{document_number:02}-{number:02}", sentence, samples.tobytes()


@click.command()
@click.argument("testdata", type=click.Path(exists=True, path_type=Path))
@click.argument("held_out", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(path_type=Path))
def main(testdata: Path, held_out: Path, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    decoder = Decoder(samprate=SAMPLE_RATE)
    speech = itertools.chain(recorded_speech(testdata), synthetic_speech(held_out))
    with (work / "ref.txt").open("w") as references, (work / "first-pass.txt").open("w") as best:
        for utterance, reference, samples in speech:
            decoder.start_utt()
            decoder.process_raw(samples, full_utt=True)
            decoder.end_utt()
            print(utterance, reference, file=references)
            print(utterance, decoder.hyp().hypstr, file=best)
            decoder.get_prob()  # fills in the links' posteriors
            decoder.get_lattice().write_htk(str(work / f"{utterance}.slf"))


if __name__ == "__main__":
    main()
