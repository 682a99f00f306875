"""python whisper_lists.py MODEL AUDIO... > lists.jsonl

Decodes 16 kHz mono English, of up to 30 seconds a file, and prints each file's n-best list.

Whisper's own beam fills with copies of one sentence that differ in case and punctuation. This
search keeps only the best way of writing the same words, so the beam holds other words instead.
"""

import inspect
import json
import re
import sys
from pathlib import Path

import soundfile
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

BEAMS = 8
MARGIN = 10.0  # the search ends when all that is unfinished is this far behind, in natural logs
MOST_MISSING = 5  # tokens
WORD = re.compile(r"\w+(?:'\w+)*")


def prompt_of(settings):
    """An English-only model takes no language and no task."""
    task = []
    if settings.is_multilingual:
        task = [settings.lang_to_id["<|en|>"], settings.task_to_id["transcribe"]]
    return [settings.decoder_start_token_id, *task, settings.no_timestamps_token_id]


@torch.inference_mode()
def beam_search(model, tokenizer, features):
    """Pairs of a score and its tokens, best first. A score sums their log-probabilities."""
    settings, end = model.generation_config, tokenizer.eos_token_id
    audio = (model.get_encoder()(features)[0].expand(BEAMS, -1, -1),)
    # transformers has renamed this argument.
    past = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    inputs, cache = [prompt_of(settings)] * BEAMS, None
    beams, finished, best, beaten = [(0.0, ())], {}, {}, []
    for step in range(model.config.max_target_positions // 2):
        out = model(encoder_outputs=audio, decoder_input_ids=torch.tensor(inputs), **{past: cache})
        logits, cache = out.logits[: len(beams), -1], out[past]
        barred = [*(settings.suppress_tokens or []), *range(end + 1, logits.shape[1])]
        logits[:, barred + ([] if step else settings.begin_suppress_tokens)] = -torch.inf
        totals = logits.log_softmax(1) + torch.tensor([[score] for score, _ in beams])

        candidates = []
        for score, at in zip(*(x.tolist() for x in totals.flatten().topk(4 * BEAMS)), strict=True):
            row, token = divmod(at, logits.shape[1])
            tokens = (*beams[row][1], token)
            text = tokenizer.decode(tokens, skip_special_tokens=True).lower()
            words = tuple(WORD.findall(text))
            if token == end:
                finished[words] = max(finished.get(words, (score, tokens)), (score, tokens))
                continue
            # Punctuation after the last word may still pay off, so it is compared one word later.
            key = words, WORD.split(text)[-1]
            rivals = sorted({best.get(key, (score, tokens)), (score, tokens)})
            best[key] = rivals.pop()
            beaten += [loser for _, loser in rivals]
            candidates.append((score, tokens, row))
        alive = [x for x in candidates if not any(x[1][: len(y)] == y for y in beaten)][:BEAMS]
        if not alive or any(score > alive[0][0] + MARGIN for score, _ in finished.values()):
            break
        beams = [(score, tokens) for score, tokens, _ in alive]
        alive += alive[:1] * (BEAMS - len(alive))
        cache.self_attention_cache.reorder_cache(torch.tensor([row for _, _, row in alive]))
        inputs = [tokens[-1:] for _, tokens, _ in alive]
    # A sum favours one that stops early. Whisper itself goes by the average, so that sets a length.
    found = sorted(finished.values() or beams, reverse=True)
    _, whole = max(found, key=lambda pair: pair[0] / len(pair[1]))
    return [pair for pair in found if len(pair[1]) + MOST_MISSING >= len(whole)][:BEAMS]


if __name__ == "__main__":
    name, *files = sys.argv[1:]
    processor = WhisperProcessor.from_pretrained(name)
    model = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    for path in map(Path, files):
        samples, rate = soundfile.read(path)
        if rate != 16_000 or samples.ndim > 1 or len(samples) > 30 * rate:
            sys.exit(f"{path}: convert it to 16 kHz mono, in parts of up to 30 seconds")
        features = processor(samples, sampling_rate=rate, return_tensors="pt").input_features
        hypotheses = [
            {"text": processor.decode(tokens, skip_special_tokens=True).strip(), "score": score}
            for score, tokens in beam_search(model, processor.tokenizer, features)
        ]
        print(json.dumps({"id": path.stem, "hypotheses": hypotheses}), flush=True)
