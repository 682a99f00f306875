"""With no weights given, a transcript gets no worse."""

import json
import math
import random
import tomllib
from pathlib import Path

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

from rescore import Rescorer
from rescore.config import Config
from rescore.lattice.lattice import FINAL
from rescore.lattice.nbest import Hypothesis, from_nbest, list_features, profile_of
from rescore.lattice.paths import best_words
from rescore.pipeline.weighting import with_new_lm, with_profile
from tests.toys import WORDS, jsonl, toy_speech, toy_text


@pytest.fixture(scope="module")
def bundled():
    return Rescorer.load()


@pytest.mark.parametrize(
    "hypotheses",
    [
        ["the rents are fairly high", "the rents"],
        [("We grew 12%.", 0.0), ("We grew.", -2.0)],
        [("Gate 47 opens at 6:15.", -1.0), ("Gate opens.", -4.0)],
        [("Ask Oyelaran.", -1.0), ("Ask.", -3.0), ("", -5.0), ("[BLANK_AUDIO]", -6.0)],
        [("take the ibuprofen daily", -0.21), ("take the daily", -0.24)],
        [("je voudrais deux billets", -1.0), ("the wood ray do be yes", -1.8)],
        [("谢谢你，我们明天早上在车站见", -1.0), ("谢谢你我们明天早上在车占见", -1.1)],
        [("We sat under the moonbeams.", -4.0), ("We sat under the moon beams.", -4.2)],
        ["Wo ist das?", "Who is this?"],
        [("Dial 8 to leave", -1.0), ("Dial it to leave", -1.1)],
        ["the gate was shut", *["the gate was shut at the end of the day"] * 4],
    ],
    ids=lambda each: str(each[0]),
)
def test_numbers_names_and_other_languages_stay(bundled, hypotheses):
    assert bundled.rescore(hypotheses)[0].index == 0


@pytest.mark.parametrize(
    "hypotheses",
    [
        [("thank you very match", -4.0), ("thank you very much", -4.3)],
        [("thank you very match", -0.20), ("thank you very much", -0.22)],
        ["thank you very match", "thank you very much"],
    ],
    ids=["summed", "averaged", "ranked"],
)
def test_a_plain_mistake_is_mended(bundled, hypotheses):
    assert bundled.rescore(hypotheses)[0].text == "thank you very much"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("short", "tokens"), [("He sighed, and added,", 6), ("", 0)])
def test_a_hypothesis_that_stops_early_does_not_win_by_its_sum(
    bundled, rescore, write, short, tokens, order
):
    whole = "He sighed, and added, it is what I would wish to do myself."
    hypotheses = [
        {"text": whole, "average_score": -0.25, "tokens": 16},
        {"text": short, "average_score": -0.375, "tokens": tokens},
    ][::order]
    best = bundled.rescore(hypotheses)[0]
    assert (best.text, best.first_pass_score) == (whole, -4.0)
    lists = write("in.jsonl", json.dumps({"id": "a", "hypotheses": hypotheses}))
    assert rescore("convert", lists, "--to", "text").stdout == f"a {whole}\n"


def test_averages_are_multiplied_back_where_that_keeps_the_first(bundled):
    pairs = {"he knew the way": (-0.25, 6), "he knew the": (-0.5, 5)}
    hypotheses = [{"text": x, "average_score": a, "tokens": n} for x, (a, n) in pairs.items()]
    scores = {each.text: each.first_pass_score for each in bundled.rescore(hypotheses)}
    assert scores == {"he knew the way": -1.5, "he knew the": -2.5}


def test_one_wrong_word_does_not_make_a_short_sentence_foreign(bundled):
    assert bundled.rescore(["He new the way.", "He knew the way."])[0].index == 1


def test_a_boost_counts_however_little_the_lm_does():
    hypotheses = [("send it to jon", -0.20), ("send it to jawn", -0.24)]
    assert Rescorer.load(boost=["Jawn"]).rescore(hypotheses)[0].index == 1


def test_a_boost_counts_more_in_a_weak_recognisers_list(toy):
    def gain(hypotheses):
        plain, boosted = (
            Rescorer.load(lm=toy / "lm.bin", boost=x).rescore(hypotheses) for x in ([], ["zorblat"])
        )
        before, after = (next(x.score for x in each if x.index == 1) for each in (plain, boosted))
        return after - before

    few = [("the cat sat", -5.0), ("the zorblat sat", -7.0)]
    many = few + [(f"the cat {word}", -8.0) for word in WORDS if word != "sat"]
    assert gain(many) == pytest.approx(3 * gain(few), rel=0.01)


def test_disagreement_is_the_mean_edit_distance():
    generator = random.Random(0)
    for _ in range(50):
        texts = [tuple(generator.choices(WORDS[:3], k=generator.randrange(4))) for _ in range(6)]
        nbest = from_nbest([Hypothesis(x, -0.5 * at) for at, x in enumerate(texts)])
        assert (profile_of(nbest).distinct, profile_of(nbest).spread) == (len(set(texts)), 2.5)
        for text, features in zip(texts, list_features(nbest), strict=True):
            expected = sum(Levenshtein.distance(text, other) for other in texts) / len(texts)
            assert features.disagreement == pytest.approx(expected)


def winner(generator, best, others, cost=1.0, gain=math.inf):
    """Under an LM that charges `cost` for each letter of `best`, and `gain` less for any other.

    The list has ranks, summed scores, averaged scores or ties.
    """
    step, offset = generator.choice([(1, 0), (0.4, -9), (0.01, -0.2), (0, -5)])
    texts = [best, *others]
    nbest = from_nbest([Hypothesis(x, offset - step * at) for at, x in enumerate(texts)])
    lm = np.zeros(len(nbest))
    logp = -cost * len(" ".join(best)) - 4
    lm[nbest.word == FINAL] = [logp, *[min(logp + gain, -0.1)] * len(others)]
    return best_words(with_new_lm(Config(), with_profile(nbest), lm))


def sentence(generator):
    return generator.sample(WORDS, 6) + ["and", "then", "some"] * generator.randrange(1, 6)


def replaced(words, at, *new):
    return [*words[:at], *new, *words[at + 1 :]]


@pytest.mark.parametrize("seed", range(40))
def test_what_an_lm_may_change(seed):
    generator = random.Random(seed)
    best, at = sentence(generator), generator.randrange(6)
    respelled = [replaced(best, at, best[at][:-1] + letter) for letter in "bcjquvxz"]
    assert winner(generator, best, respelled) != best
    assert winner(generator, best, respelled, cost=3, gain=30) == best  # as in another language

    new = ["thanks", "for", "watching", "I", "so"]
    longer = [
        replaced(best, place, *generator.sample(new, generator.randint(1, 3)), *best[place:][:1])
        for place in generator.choices(range(len(best) + 1), k=8)
    ]
    assert winner(generator, best, longer) == best

    numbers = ["4", "40", "14", "4.5", "$9.50", "€9,50", "€950", "3:30", "21st", "B12", "٤٠"]
    number, *others = generator.sample(numbers, 6)
    others += ["for", "forward", "four"]
    first, *rest = (replaced(best, at, x) for x in (number, *others))
    assert winner(generator, first, rest) == first

    spelled = ["fifteen", "fifty", "fifty one", "fiftieth", "two hundred", "two thousand", "sixty"]
    first, *rest = (replaced(best, at, *x.split()) for x in generator.sample(spelled, 7))
    assert winner(generator, first, rest) == first


@pytest.mark.parametrize("restored", ["it was you know a long way", "it was it was a long way"])
def test_a_long_utterance_may_regain_its_disfluencies(restored):
    rest = ["from", "the", "station", "to", "the", "house", "where", "they", "had", "grown", "up"]
    best, other = ["it", "was", "a", "long", "way"], restored.split()
    assert winner(random.Random(0), best + rest, [other + rest]) == other + rest
    assert winner(random.Random(0), best, [other]) == best


def test_a_model_of_the_language_keeps_its_say(rescore, write):
    lists = write("in", jsonl({"u": [("la porta è aperto", -0.20), ("la porta è aperta", -0.21)]}))
    text = write("text", "La porta è aperta. La finestra è chiusa. Il negozio è aperto.\n" * 40)
    assert rescore("run", lists).stdout == "u la porta è aperto\n"
    assert rescore("run", lists, "--text", text).stdout == "u la porta è aperta\n"


def test_the_summary_says_what_was_chosen_and_why(rescore, write, toy):
    many = [(f"the cat sat on the {word}", -5.0 - at / 2) for at, word in enumerate(WORDS[:9])]
    lists = {
        "a": many,
        "b": [("the cat sat", -3.0), ("the dog sat", -5.5)],
        "c": [(text, score / 40) for text, score in many],
        "d": [("zig zag zog", -3.0), ("the cat sat", -5.5)],
        "f": [(f"{text.capitalize()}.", score) for text, score in many],
        "e": [("the cat sat", 0.0), ("the dog sat", -1.0)],
    }
    command = "run", write("in", jsonl(lists)), "--lm", toy / "lm.bin"
    reasons = "trusted", "few_hypotheses", "small_scores", "unfamiliar_text", "no_scores"
    reasons += ("formatted_text",)
    assert rescore.json(*command)["untuned"]["reasons"] == dict.fromkeys(reasons, 1)
    assert "untuned, the median LM scale is" in rescore(*command).stderr
    assert "untuned" not in rescore.json(*command, "--lm-scale", 1)


def test_a_list_is_judged_by_itself(rescore, write, toy):
    """So pruning, shards, the format and single calls all agree."""
    lists = write("in.jsonl", toy_speech(random.Random(1), [12, 12])[0])
    flags = "--lm", toy / "lm.bin", "--lm", toy / "lm.rnn", "--no-context"
    whole = rescore("run", lists, *flags).stdout
    parts = [rescore("run", lists, *flags, "--shard", f"{n}/2").stdout for n in (1, 2)]
    assert "".join(parts) == whole == rescore("run", lists, *flags, "--exact").stdout
    rescore("convert", lists, "--to", "mlm-scoring", "-o", "other.json")
    assert rescore("run", "other.json", *flags).stdout == whole
    rescorer = Rescorer.load(lm=[toy / "lm.bin", toy / "lm.rnn"])
    for record, line in zip(lists.read_text().splitlines(), whole.splitlines(), strict=True):
        assert (
            rescorer.rescore(json.loads(record)["hypotheses"])[0].text.split() == line.split()[1:]
        )


def test_the_unknown_rate_is_the_first_passes(rescore, write, toy):
    lists = write("in", jsonl({"u": [("the zebra sat", 0), ("the cat sat", -0.5)]}))
    summary = rescore.json("run", lists, "--lm", toy / "lm.bin", "--lm-scale", 5)
    assert (summary["changed"], round(summary["unknown_word_rate"])) == (1, 33)


DOMAIN = ["The flux capacitor needs 3 gigawatts.", "We tuned the flux capacitor."] * 30


@pytest.mark.parametrize(
    "content",
    [
        " ".join(DOMAIN),
        "".join(f"talk-{n} {line}\r\n" for n, line in enumerate(DOMAIN)),
        "".join(f"{line} (talk-{n})\n" for n, line in enumerate(DOMAIN)),
        json.dumps([{"input": ["?"], "output": line} for line in DOMAIN]),
        "".join(f"talk 1 ann {n}.0 {n}.9 {line}\n" for n, line in enumerate(DOMAIN)),
    ],
    ids=["prose", "text", "trn", "json", "stm"],
)
def test_text_of_the_domain_joins_the_mixture(rescore, write, toy, content):
    lists = write("in", jsonl({"u": [("the flex capacitor", -2), ("The flux capacitor", -2.5)]}))
    command = "run", lists, "--lm", toy / "lm.bin", "--to", "jsonl", "--text"
    result = rescore(*command, write("domain.stm" if " ann " in content else "domain", content))
    assert json.loads(result.stdout)["hypotheses"][0]["text"] == "The flux capacitor"
    assert result.stdout == rescore(*command, write("plain", "\n".join(DOMAIN))).stdout


def noisy(generator, count, signal, spread=1):
    """Lists whose scores know the truth by `signal`, and their references."""
    said = dict(enumerate(filter(None, toy_text(generator, count).split("\n"))))

    def corrupted(text):
        return " ".join(
            generator.choice(WORDS) if generator.random() < 0.3 else x for x in text.split()
        )

    lists = {
        f"r{n // 5}-{n}": [
            (x, generator.gauss(signal * (x == text), spread) - 9)
            for x in (text, *map(corrupted, [text] * 4))
        ]
        for n, text in said.items()
    }
    return jsonl(lists), "".join(f"r{n // 5}-{n} {text}\n" for n, text in said.items())


def test_tune_keeps_the_untuned_choice_where_nothing_beats_it(rescore, write, toy):
    lists, references = noisy(random.Random(0), 30, signal=20)
    given = write("in", lists), "--ref", write("ref", references)
    tuned = rescore.json("tune", *given, "--lm", toy / "lm.bin", "-o", "c.toml")
    assert (tuned["is_tuned"], tuned["cross_validated_wer"], tuned["unseen_words"]) == (
        False,
        0,
        100_000,
    )
    assert "lm_scale" not in tomllib.loads(Path("c.toml").read_text())
    untuned = rescore.json("run", *given, "--config", "c.toml")["untuned"]
    assert untuned["lm_scale"] == pytest.approx(tuned["lm_scale"], abs=1e-3)


def test_tune_without_alternatives_keeps_the_untuned_rule(rescore, write, toy):
    given = write("in", jsonl({"u": [("the cat", -1)]})), "--ref", write("ref", "u the dog\n")
    rescore("tune", *given, "--lm", toy / "lm.bin", "-o", "c.toml")
    assert "lm_scale" not in tomllib.loads(Path("c.toml").read_text())


def test_tune_warns_of_a_single_utterance(rescore, write, toy):
    lists = write("in", jsonl({"u": [("cat the sat", -1), ("the cat sat", -15)]}))
    given = lists, "--ref", write("ref", "u the cat sat\n"), "--lm", toy / "lm.bin"
    assert "cannot be cross-validated" in rescore("tune", *given, "-o", "c.toml").stderr


def test_tune_with_text_holds_on_other_speech(rescore, write, toy):
    dev, test = (noisy(random.Random(seed), 100, signal=0, spread=5) for seed in (1, 2))
    flags = "--lm", toy / "lm.rnn", "--text", toy / "train.txt"
    tuned = rescore.json(
        "tune", write("dev", dev[0]), "--ref", write("a", dev[1]), *flags, "-o", "c.toml"
    )
    assert tuned["wer"] - 1 <= tuned["cross_validated_wer"] < tuned["untuned_wer"]
    command = "run", write("test", test[0]), "--ref", write("b", test[1])
    held_out = rescore.json(*command, "--config", "c.toml")["wer"]
    assert held_out < rescore.json(*command, *flags)["wer"]
    assert held_out == pytest.approx(tuned["cross_validated_wer"], abs=3)
    assert Path("c.text.bin").exists()


def test_tune_finds_the_boost_weight(rescore, write, toy):
    """The name needs a far larger bonus than the default, at a scale that the others need."""
    lists, references = noisy(random.Random(3), 60, signal=0)
    names = {f"n{n}-1": [("the cat sat", -9), ("the zed sat", -9.5)] for n in range(15)}
    given = (
        write("in", lists + jsonl(names)),
        "--lm",
        toy / "lm.bin",
        "--boost",
        write("names", "zed"),
    )
    references = write("ref", references + "".join(f"{key} the zed sat\n" for key in names))
    tuned = rescore.json("tune", *given, "--boost-weight", 0.1, "--ref", references, "-o", "c.toml")
    assert tuned["boost_weight"] > 6
    assert rescore("run", "in", "--config", "c.toml").stdout.count("zed") == len(names)
