"""python whisper_lists.py MODEL AUDIO... > lists.jsonl

Decodes 16 kHz mono English, of up to 30 seconds a file, and prints each file's n-best list.
"""

import json
import sys
from pathlib import Path

import soundfile
from transformers import GenerationMixin, WhisperForConditionalGeneration, WhisperProcessor

BEAMS = 5

name, *files = sys.argv[1:]
processor = WhisperProcessor.from_pretrained(name, language="english", task="transcribe")
model = WhisperForConditionalGeneration.from_pretrained(name)
prompt = processor.tokenizer("", return_tensors="pt").input_ids[:, :-1]
for path in map(Path, files):
    samples, rate = soundfile.read(path)
    if rate != 16_000 or samples.ndim > 1 or len(samples) > 30 * rate:
        sys.exit(f"{path}: convert it to 16 kHz mono, in parts of up to 30 seconds")
    # Whisper's own `generate` returns the best sequence several times, and not the whole beam.
    found = GenerationMixin.generate(
        model,
        processor(samples, sampling_rate=rate, return_tensors="pt").input_features,
        decoder_input_ids=prompt,
        num_beams=BEAMS,
        num_return_sequences=BEAMS,
        output_scores=True,
        return_dict_in_generate=True,
    )
    texts = processor.batch_decode(found.sequences, skip_special_tokens=True)
    counts = (found.beam_indices >= 0).sum(1).tolist()
    hypotheses = [
        {"text": text, "average_score": score, "tokens": count}
        for text, score, count in zip(texts, found.sequences_scores.tolist(), counts, strict=True)
    ]
    print(json.dumps({"id": path.stem, "hypotheses": hypotheses}), flush=True)
