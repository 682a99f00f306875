"""python wav2vec2_subtitles.py MODEL AUDIO...

Transcribes 16 kHz mono English of any length, and writes NAME.srt in this folder for each file.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from transformers import AutoModelForCTC, AutoProcessor

import rescore

RATE = 16_000
CHUNK, MARGIN = 20 * RATE, 2 * RATE  # the model hears a margin on each side of a chunk

name, *files = sys.argv[1:]
processor, model = AutoProcessor.from_pretrained(name), AutoModelForCTC.from_pretrained(name)
stride = model.config.inputs_to_logits_ratio  # samples in a frame


@torch.inference_mode()
def logits_of(samples, start):
    before = min(start, MARGIN)
    heard = samples[start - before : start + CHUNK + MARGIN]
    logits = model(**processor(heard, sampling_rate=RATE, return_tensors="pt")).logits[0]
    return logits[before // stride : (before + CHUNK) // stride].numpy()


with tempfile.TemporaryDirectory() as folder:
    processor.tokenizer.save_pretrained(folder)
    for path in map(Path, files):
        samples, rate = soundfile.read(path)
        if rate != RATE or samples.ndim > 1:
            sys.exit(f"{path}: convert it to 16 kHz mono")
        matrix = Path(folder, f"{path.stem}.npy")
        np.save(matrix, np.vstack([logits_of(samples, at) for at in range(0, len(samples), CHUNK)]))
        rescore.run(
            matrix,
            tokens=Path(folder, "vocab.json"),
            frame_shift=stride / RATE,
            to="srt",
            output=f"{path.stem}.srt",
        )
