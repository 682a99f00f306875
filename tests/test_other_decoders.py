"""Lists and text inside the searches of transformers and openai-whisper, on small networks."""

import math
import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from rescore import InputError, Rescorer
from rescore.decode.phrases import phrase_bonuses
from rescore.decode.steering import FOR_ATTENTION

PIECES = ["</s>", "▁ask", "▁ky", "▁ku", "▁kuyp", "y", "per", "er", "▁kuyper", "▁15", "▁ann", "."]
END = 0
TINY = "openai/whisper-tiny"
# What follows each token. The recogniser prefers "Kyper", and no token spells the listed name.
SPEECH = {
    "<|notimestamps|>": {" Ask": 1},
    "<|transcribe|>": {"<|0.00|>": 1},
    "<|0.00|>": {" Ask": 1},
    " Ask": {" Ky": 0.8, " Ku": 0.2},
    " Ky": {"per": 1},
    " Ku": {"y": 1},
    "y": {"per": 1},
    "per": {".": 1},
    ".": {"<|1.00|>": 0.6, "<|endoftext|>": 0.4},
    "<|1.00|>": {"<|endoftext|>": 1},
}


@pytest.fixture(scope="module")
def rescorer():
    return Rescorer.load(boost=["Kuyper"])


@pytest.fixture(scope="module")
def toy_tokenizer():
    model = tokenizers.models.WordLevel({x: at for at, x in enumerate(PIECES)}, PIECES[END])
    backend = tokenizers.Tokenizer(model)
    backend.decoder = tokenizers.decoders.Metaspace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=PIECES[END])


def toy_network(seed):
    torch.manual_seed(seed)
    ids = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], END)
    sizes = {"vocab_size": len(PIECES), "n_embd": 8, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, **ids, initializer_range=0.3)
    return transformers.GPT2LMHeadModel(config).eval()


def scripted(processor, script, beams):
    """The transcript of a network whose next token depends only on its last."""
    table = torch.full((len(PIECES), len(PIECES)), -30.0)
    table[:, END] = -15
    for before, following in script.items():
        for piece, share in following.items():
            table[PIECES.index(before), PIECES.index(piece)] = math.log(share)
    network = toy_network(0)

    def speak(_, __, inputs, output):
        output.logits.copy_(table[inputs["input_ids"]] + 5)

    network.register_forward_hook(speak, with_kwargs=True)
    settings = {"num_beams": beams, "max_new_tokens": 12, "length_penalty": float(beams == 1)}
    [tokens] = network.generate(torch.tensor([[END]]), logits_processor=processor, **settings)
    return "".join(PIECES[x] for x in tokens if x != END).replace("▁", " ").strip()


def test_a_finished_beam_has_earned_just_the_bonus_of_its_text(rescorer, toy_tokenizer):
    """Two utterances take random steps, and their beams change places."""
    processor, choose = rescorer.logits_processor(toy_tokenizer), random.Random(0)
    bonus = FOR_ATTENTION.of_list * phrase_bonuses({"Kuyper": 6.0})["Kuyper"]
    counts, noise = set(), torch.Generator().manual_seed(0)
    for _ in range(20):
        rows, earned = torch.tensor([[1]] * 4 + [[10]] * 4), torch.zeros(8)
        for _ in range(3):
            logits = torch.rand(2, len(PIECES), generator=noise).repeat_interleave(4, 0)
            logits[:, [END, PIECES.index("▁15")]] = -9  # so that no bound applies
            steered = processor(rows, logp := logits.log_softmax(1))
            parents = [at // 4 * 4 + choose.randrange(4) for at in range(8)]
            tokens = [int(choose.choice(steered[x].topk(5).indices)) for x in parents]
            earned = earned[parents] + (steered - logp)[parents, tokens]
            rows = torch.cat([rows[parents], torch.tensor(tokens)[:, None]], 1)
        earned += processor(rows, torch.eye(len(PIECES))[[END] * 8].log())[:, END]
        for row, total in zip(rows.tolist(), earned.tolist(), strict=True):
            words = re.split("[▁.]", "".join(PIECES[x] for x in row[1:]))
            counts.add(count := words.count("kuyper"))
            if count < 2:
                assert total == pytest.approx(count * bonus, abs=1e-4)
            else:
                assert total < count * bonus - 0.1  # a word that comes again earns less
    assert counts >= {0, 1, 2}


@pytest.mark.parametrize(
    ("script", "greedy", "with_beams"),
    [
        pytest.param(
            {"</s>": {"▁ky": 0.8, "▁kuyper": 0.2}, "▁ky": {"per": 1}},
            *("kuyper", "kuyper"),
            id="a token is the name",
        ),
        pytest.param(
            {"</s>": {"▁ky": 0.8, "▁kuyp": 0.2}, "▁ky": {"per": 1}, "▁kuyp": {"er": 1}},
            *("kyper", "kuyper"),
            id="a token begins it",
        ),
        pytest.param(
            {"</s>": {"▁ky": 0.6, "▁kuyp": 0.4}, "▁ky": {"per": 1}, "▁kuyp": {"y": 1}},
            *("kyper", "kyper"),
            id="the match breaks",
        ),
        pytest.param({"</s>": {"▁15": 0.6, "▁kuyper": 0.4}}, "15", "15", id="a number"),
        pytest.param(
            {"</s>": {"▁ask": 1}, "▁ask": {"</s>": 0.6, "▁kuyper": 0.4}},
            *("ask", "ask"),
            id="the end",
        ),
        pytest.param(
            {"</s>": {"▁kuyper": 1}, "▁kuyper": {".": 0.6, "▁kuyper": 0.4}},
            *("kuyper.", "kuyper."),
            id="a loop",
        ),
    ],
)
def test_what_a_bonus_may_change(rescorer, toy_tokenizer, script, greedy, with_beams):
    processor = rescorer.logits_processor(toy_tokenizer)
    found = [scripted(processor, script, beams) for beams in (1, 4, 2, 5, 1)]
    assert found == [greedy, with_beams, greedy, with_beams, greedy]


def test_of_hypotheses_that_end_alike_only_the_best_goes_on(rescorer, toy_tokenizer):
    processor, rows = rescorer.logits_processor(toy_tokenizer), torch.tensor([[END]] * 4)
    logp = torch.linspace(-4, -5, len(PIECES)).repeat(4, 1)  # the first tokens are the likelier
    logp[:, END] = -5
    for column in (["▁ku", "▁kuyp", "▁ask", "▁ann"], ["y", "er", "y", "y"], ["per", ".", ".", "."]):
        processor(rows, logp)
        rows = torch.cat([rows, torch.tensor([[PIECES.index(x)] for x in column])], 1)
    is_pushed_out = processor(rows, logp)[:, PIECES.index("▁ask")] < -20
    assert is_pushed_out.tolist() == [False, True, False, False]  # "kuyper ask" beats "kuyper. ask"


def test_text_steers_toward_its_rare_words(toy_tokenizer):
    script = {"</s>": {"▁ky": 0.7, "▁kuyp": 0.3}, "▁ky": {"per": 1}, "▁kuyp": {"er": 1}}
    rescorer = Rescorer.load(text=["Please ask Kuyper about the new house."] * 20)
    assert scripted(rescorer.logits_processor(toy_tokenizer), script, 4) == "kuyper"
    assert scripted(Rescorer.load(boost=[]).logits_processor(toy_tokenizer), script, 4) == "kyper"


@pytest.mark.parametrize("beams", [1, 4])
def test_batches_and_threads_give_what_single_calls_do(rescorer, toy_tokenizer, beams):
    network, processor = toy_network(1), rescorer.logits_processor(toy_tokenizer)

    def generate(prompts, processors=(processor,)):
        settings = {"num_beams": beams, "max_new_tokens": 6, "logits_processor": [*processors]}
        rows = network.generate(torch.tensor(prompts), **settings).tolist()
        return [[x for x in row if x != END] for row in rows]

    prompts = [[x] for x in (1, 2, 2, 3, 4, 7, 10)]
    with ThreadPoolExecutor(3) as pool:
        singly = [rows[0] for rows in pool.map(generate, ([x] for x in prompts))]
    assert generate(prompts) == singly != generate(prompts, ())


def test_the_bundled_models_wait_until_a_list_is_rescored(toy_tokenizer, write, monkeypatch):
    from rescore.api import rescorer as module

    loaded, load = [], module.load_model
    monkeypatch.setattr(module, "load_model", lambda x, *rest: loaded.append(x) or load(x, *rest))
    rescorer = Rescorer.load(boost=(names := write("names.txt", "Kuyper\n")))
    names.unlink()
    rescorer.logits_processor(toy_tokenizer)
    assert not loaded
    assert rescorer.rescore([("ask kyper", -1.0), ("ask kuyper", -1.5)])[0].text == "ask Kuyper"
    assert loaded


def test_wrong_arguments_are_named(rescorer):
    with pytest.raises(InputError, match="expected the recogniser's tokenizer"):
        rescorer.logits_processor(TINY)
    with pytest.raises(InputError, match="for transformers, use logits_processor"):
        rescorer.steer(toy_network(0))


def speak(logits, last_tokens, ids):
    """Fills `logits`, `[rows, length, vocabulary]`, from `SPEECH`."""
    script = {ids(before): following for before, following in SPEECH.items()}
    logits.fill_(-20)
    for place in np.ndindex(*last_tokens.shape):
        for text, share in script.get(int(last_tokens[place]), SPEECH["per"]).items():
            logits[*place, ids(text)] = 5 + math.log(share)


@pytest.fixture(scope="module")
def whisper_pipeline():
    """Whisper's own tokens and settings, with a small network that says `SPEECH`."""
    try:
        processor = transformers.WhisperProcessor.from_pretrained(TINY)
        settings = transformers.GenerationConfig.from_pretrained(TINY)
    except OSError as error:
        pytest.skip(f"the tokenizer cannot be downloaded: {error}")
    sizes = {
        f"{part}_{name}": size
        for part in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 1, "ffn_dim": 4}.items()
    }
    config = transformers.WhisperConfig(d_model=4, **sizes)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.generation_config, tokenizer = settings, processor.tokenizer

    def ids(text):
        [token] = tokenizer.encode(text, add_special_tokens=False)
        return token

    model.register_forward_hook(
        lambda _, __, inputs, output: speak(output.logits, inputs["decoder_input_ids"], ids),
        with_kwargs=True,
    )
    parts = {"tokenizer": tokenizer, "feature_extractor": processor.feature_extractor}
    return transformers.pipeline("automatic-speech-recognition", model, **parts, device="cpu")


@pytest.fixture(scope="module")
def steering(rescorer, whisper_pipeline):
    return rescorer.logits_processor(whisper_pipeline.tokenizer)


FALLBACK = {"temperature": (0.0, 0.01), "logprob_threshold": -1.0, "no_speech_threshold": 0.6}


@pytest.mark.parametrize(
    ("seconds", "options", "settings", "times"),
    [
        (1, {}, {}, 1),
        (1, {"return_timestamps": True}, {}, 1),
        (35, {"return_timestamps": True}, {"condition_on_prev_tokens": True, **FALLBACK}, 2),
        (35, {"chunk_length_s": 30, "batch_size": 2}, {}, 1),  # equal chunks are merged
    ],
    ids=["short", "timestamps", "sequential", "chunked"],
)
def test_the_speech_pipeline(whisper_pipeline, steering, seconds, options, settings, times):
    samples = np.random.default_rng(0).normal(0, 0.1, seconds * 16_000).astype(np.float32)
    settings = {"language": "en", "num_beams": 4, "logits_processor": [steering], **settings}
    result = whisper_pipeline(samples, generate_kwargs=settings, **options)
    assert result["text"] == " Ask Kuyper." * times
    if "return_timestamps" in options:
        assert result["chunks"][0]["timestamp"] == (0.0, 1.0)


def test_a_prompt_is_no_part_of_the_hypothesis(whisper_pipeline, steering):
    """If it were, the name would repeat it, and earn nothing."""
    model, tokenizer = whisper_pipeline.model, whisper_pipeline.tokenizer

    def generate(**settings):
        [tokens] = model.generate(torch.zeros(1, 80, 3000), language="en", **settings)
        return tokenizer.decode(tokens, skip_special_tokens=True)

    prompt = tokenizer.get_prompt_ids("Ask Kuyper.", return_tensors="pt")
    assert generate(num_beams=4, prompt_ids=prompt) == " Ask Kyper."
    assert generate(num_beams=4, prompt_ids=prompt, logits_processor=steering) == " Ask Kuyper."
    # The second prompt is the first with one more token, and its search is of another kind.
    prompt = tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|en|>", "<|transcribe|>"])
    steering(torch.tensor([prompt] * 4), torch.rand(4, 100))
    assert generate(num_beams=4, logits_processor=steering) == " Ask Kuyper."


def test_barred_tokens_stay_barred_and_a_foreign_tokenizer_is_refused(whisper_pipeline, steering):
    prompt = torch.tensor([whisper_pipeline.tokenizer.prefix_tokens] * 4)
    scores = torch.linspace(-12, -20, 52_000).repeat(4, 1)  # more columns than tokens
    scores[:, 10:-10] = -torch.inf
    assert torch.equal(steering(prompt, scores).isfinite(), scores.isfinite())
    with pytest.raises(InputError, match="the tokenizer is not the model's"):
        steering(prompt - 1, scores)


def test_openai_whisper(rescorer):
    whisper = pytest.importorskip("whisper")
    model = whisper.Whisper(whisper.ModelDimensions(80, 1500, 4, 1, 1, 51865, 448, 4, 1, 1))
    encoding = whisper.tokenizer.get_tokenizer(True).encoding
    model.decoder.register_forward_hook(
        lambda _, inputs, logits: speak(logits, inputs[0], encoding.encode_single_token)
    )

    def transcribe(**settings):
        samples = np.zeros(35 * 16_000, np.float32)
        return model.transcribe(samples, language="en", fp16=False, **settings)

    assert transcribe(beam_size=4)["text"] == " Ask Kyper." * 2
    rescorer.steer(model)
    steered = transcribe(beam_size=4, initial_prompt="Ask Kuyper.")
    assert steered["text"] == " Ask Kuyper." * 2
    # It is still a log-probability, for the thresholds.
    assert all(-1 < x["avg_logprob"] < 0 == x["temperature"] for x in steered["segments"])
    assert transcribe()["text"] == " Ask Kyper." * 2
    Rescorer.load(boost=["Kuypendaal"]).steer(
        model
    )  # its start is lent much, and must give it back
    assert transcribe(beam_size=4)["text"] == " Ask Kyper." * 2


def test_both_libraries_tokenizers_give_the_same_scores(rescorer, steering):
    """Only one of them spells the timestamps, which must stay distinct, and apart from the end."""
    tokenizer = pytest.importorskip("whisper").tokenizer.get_tokenizer(True, language="en")
    other, rows = rescorer.logits_processor(tokenizer), torch.tensor([tokenizer.sot_sequence] * 4)
    logp = torch.full((4, tokenizer.encoding.n_vocab), -torch.inf)
    tokens = [tokenizer.timestamp_begin + x for x in (0, 1)] + tokenizer.encode(" Kuyper")
    logp[:, tokens] = -1 - torch.arange(len(tokens)) / 2
    for column in ([0, 1, 1, 2], [2, 2, 3, 3], [3, 3, 0, 4]):
        assert torch.equal(other(rows, logp), ours := steering(rows, logp))
        assert not torch.equal(ours, logp)
        rows = torch.cat([rows, torch.tensor(tokens)[column, None]], 1)
