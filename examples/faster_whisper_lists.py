"""python faster_whisper_lists.py MODEL AUDIO... > lists.jsonl

Writes faster-whisper's n-best lists, with word times. Its `transcribe` keeps only the best
hypothesis, so this calls the CTranslate2 model under it, for each stretch of speech.
"""

import json
import sys
from pathlib import Path

from faster_whisper import WhisperModel, decode_audio
from faster_whisper.audio import pad_or_trim
from faster_whisper.tokenizer import Tokenizer
from faster_whisper.vad import VadOptions, get_speech_timestamps

RATE, LONGEST = 16_000, 30  # samples in a second; the seconds that Whisper takes at once


def nbest(model, samples, offset=0.0, language=None, beams=8):
    """Hypotheses for `Rescorer.rescore`, of up to 30 seconds that begin at `offset` seconds."""
    features = model.feature_extractor(samples)[:, :-1]
    encoded, is_multilingual = model.encode(pad_or_trim(features)), model.model.is_multilingual
    if is_multilingual and not language:
        language = model.model.detect_language(encoded)[0][0][0].strip("<|>")
    tokenizer = Tokenizer(model.hf_tokenizer, is_multilingual, "transcribe", language)
    prompt = model.get_prompt(tokenizer, [], without_timestamps=True)
    [found] = model.model.generate(
        encoded, [prompt], beam_size=beams, num_hypotheses=beams, return_scores=True
    )
    hypotheses = [
        {"text": tokenizer.decode(tokens), "average_score": score, "tokens": max(len(tokens), 1)}
        for tokens, score in zip(found.sequences_ids, found.scores, strict=True)
    ]
    # The others take their times from the first.
    if best := found.sequences_ids[0]:
        [words] = model.find_alignment(tokenizer, [best], encoded, features.shape[1])
        hypotheses[0]["words"] = [
            {"word": x["word"], "start": offset + x["start"], "end": offset + x["end"]}
            for x in words
        ]
    return hypotheses


def records(model, path):
    """A `jsonl` record for each stretch of speech in a file."""
    samples, name = decode_audio(str(path)), "_".join(path.stem.split())
    for speech in get_speech_timestamps(samples, VadOptions(max_speech_duration_s=LONGEST)):
        first, last = speech["start"], speech["end"]
        place = {"recording": name, "start": first / RATE, "end": last / RATE}
        hypotheses = nbest(model, samples[first:last], first / RATE)
        yield {"id": f"{name}-{first * 1000 // RATE}", **place, "hypotheses": hypotheses}


if __name__ == "__main__":
    whisper = WhisperModel(sys.argv[1], compute_type="int8")
    for name in sys.argv[2:]:
        for record in records(whisper, Path(name)):
            print(json.dumps(record))
