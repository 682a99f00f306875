"""`run` and `tune`, as a user meets them."""

import json
import random
import subprocess
import sys
import tomllib

import pytest

from tests.toys import WORDS, jsonl, slf, toy_text

LISTS = {
    "a-1": [("the cat sat in the mat", -1.0), ("the cat sat on the mat", -1.2)],
    "b-1": [("", 0)],
}


@pytest.fixture
def models(toy):
    return "--lm", toy / "lm.bin", "--lm", toy / "lm.rnn"


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from rescore.cli import main\n"
        "try: main(['run', '--help'])\n"
        "finally: print(*sys.modules)"
    )
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "--lm" in output
    assert not {"torch", "numpy", "numba", "kenlm"} & set(output)


def test_run_writes_better_transcripts(rescore, write, models):
    result = rescore("run", "-", *models, stdin=jsonl(LISTS))
    assert result.stdout == "a-1 the cat sat on the mat\nb-1\n"
    assert "utterances: 2, recordings: 2, changed: 1" in result.stderr


def test_run_reports_wer(rescore, write, models):
    command = (
        "run",
        write("in.jsonl", jsonl(LISTS)),
        *models,
        "--ref",
        write("ref", "the cat sat on the mat (a-1)\nyes (b-1)"),
    )
    result = rescore.json(*command, "-o", "out.txt")
    assert [each["errors"] for each in (result["first_pass"], result, result["oracle"])] == [
        2,
        1,
        1,
    ]
    assert (result["words"], result["utterances"]) == (7, 2)
    assert rescore.json("wer", "ref", "out.txt")["errors"] == 1


def test_run_says_when_it_made_things_worse(rescore, write, models):
    reference = write("ref", "a-1 the cat sat in the mat\nb-1")
    assert (
        "made things worse"
        in rescore("run", write("in.jsonl", jsonl(LISTS)), *models, "--ref", reference).stderr
    )


def test_spelling_is_kept_and_noise_bypasses_the_models(rescore, write, models):
    texts = ["the cat sat", "The CAT, sat.", "THE [NOISE] CAT SAT", "the cat—sat -- <sil>"]
    lists = write("in.jsonl", jsonl({"u": [(text, 0) for text in texts]}))
    result = rescore("run", lists, *models, "--to", "jsonl", "--lm-scale", 1)
    hypotheses = json.loads(result.stdout)["hypotheses"]
    assert [each["text"] for each in hypotheses] == texts
    assert len({each["score"] for each in hypotheses}) == 1
    assert "unknown words: 0.00%" in result.stderr


def test_a_spelling_that_no_model_knows_loses_to_its_known_twin(rescore, write, models):
    lists = write("in.jsonl", jsonl({"u": [("the cat' sat", 0), ("the cat sat", 0)]}))
    assert rescore("run", lists, *models).stdout == "u the cat sat\n"


def test_raw_unk_takes_kaldis_words_whole(rescore, write, toy):
    lattice, words = write("lat", "u\n0 1 1 1,1,\n1\n\n"), write("words", "<eps> 0\nthe-cat 1\n")
    command = "run", lattice, "--words", words, "--lm", toy / "lm.bin"
    assert rescore.json(*command)["unknown_word_rate"] == 0
    assert rescore.json(*command, "--raw-unk")["unknown_word_rate"] == 100


def test_many_unknown_words_get_a_warning(rescore, write, models):
    result = rescore("run", write("in.jsonl", jsonl({"u": [("le chat dort on", 0)]})), *models)
    assert "Warning: 75.0% of the words are unknown" in result.stderr


def test_an_unknown_word_is_no_bargain(rescore, write, toy):
    lists = write(
        "in.jsonl", jsonl({"u": [("the cat sat on the zzz", 0), ("the cat sat on the mat", -6)]})
    )
    command = "run", lists, "--lm", toy / "lm.rnn", "--lm-scale", 1
    assert rescore(*command).stdout.split()[-1] == "mat"
    assert rescore(*command, "--raw-unk").stdout.split()[-1] == "zzz"


@pytest.mark.parametrize(
    ("recordings", "count"),
    [([], 1), (["none"], 3), (["(odd|even)"], 2), (["utt2spk"], 2), (["segments"], 3)],
)
def test_recordings(rescore, write, models, recordings, count):
    lists = write("in.jsonl", jsonl({key: [("a", 0)] for key in ("x_odd1", "x_even2", "x_odd3")}))
    write("utt2spk", "x_odd1 p\nx_even2 p\nx_odd3 q\n")
    write("segments", "x_odd1 p 0 1\nx_even2 q 0 1\nx_odd3 r 0 1\n")
    result = rescore("run", lists, *models, *(["--recordings", *recordings] if recordings else []))
    assert f"recordings: {count}," in result.stderr
    assert ("one recording" in result.stderr) == (not recordings)


def noisy_lists(write, scale):
    """Each list has its sentence and corruptions of it, with scores that are mostly noise."""
    generator = random.Random(5)
    said = {
        f"r{n // 10}-{n}": text
        for n, text in enumerate(filter(None, toy_text(generator, 100).split("\n")))
    }

    def corrupted(text):
        return " ".join(
            generator.choice(WORDS) if generator.random() < 0.3 else w for w in text.split()
        )

    lists = {
        key: [
            (each, scale * generator.gauss(each == text, 1))
            for each in (text, *map(corrupted, [text] * 4))
        ]
        for key, text in said.items()
    }
    return write("dev.jsonl", jsonl(lists)), write(
        "dev.ref", "".join(f"{k} {t}\n" for k, t in said.items())
    )


@pytest.mark.parametrize("scale", [1, 30])
def test_tune_writes_a_config_that_repeats_its_result(rescore, write, toy, tmp_path, scale):
    lists, reference = noisy_lists(write, scale)
    models = [
        write(f"old/models/{name}", (toy / name).read_bytes()) for name in ("lm.bin", "lm.rnn")
    ]
    tuned = rescore.json(
        "tune",
        lists,
        "--ref",
        reference,
        "--lm",
        models[0],
        "--lm",
        models[1],
        "-o",
        "old/best.toml",
    )
    assert tuned["errors"] < tuned["first_pass"]["errors"] / 4
    (tmp_path / "old").rename(tmp_path / "moved")
    assert (
        rescore.json("run", lists, "--ref", reference, "--config", "moved/best.toml")["errors"]
        == tuned["errors"]
    )
    unscaled = rescore.json(
        "run", lists, "--config", "moved/best.toml", "--lm-scale", 0, "--word-penalty", 0
    )
    assert unscaled["changed"] == 0


def test_tune_goes_on_while_its_weights_uncover_bad_paths(rescore, write, toy, monkeypatch):
    """Cheap unknown words mend three lattices, and break six whose candidates at first lack one."""
    monkeypatch.setattr("rescore.tuning.tuner._PATHS_FROM_A_LATTICE", 2)
    monkeypatch.setattr("rescore.tuning.tuner._ROUNDS_WHEN_SCORES_MOVE", 1)
    monkeypatch.setattr("rescore.tuning.optimise._STEPS_FROM_START", ())
    said = ["zebra"] * 3 + ["cat"] * 6
    for number, word in enumerate(said):
        rivals = [("cat", 0), ("zebra", 1), *[("dog", -1)] * (word == "cat")]
        write(f"dev/a-{number}.lat", slf([("the", 0)], rivals, [("sat", 0)]))
    for number in range(9, 17):  # these need a smaller scale than their own
        write(f"dev/a-{number}.lat", slf([("the", 0)], [("cat", 0), ("on", 5)], [("sat", 0)]))
    said += ["on"] * 8
    write("ref", "".join(f"a-{number} the {word} sat\n" for number, word in enumerate(said)))
    command = "tune", "dev", "--ref", "ref", "--lm", toy / "lm.bin", "-o", "c.toml", "--jobs", 1
    assert rescore.json(*command)["errors"] == 3
    monkeypatch.setattr("rescore.tuning.tuner._MOST_ROUNDS", 1)
    assert rescore.json(*command)["errors"] == 6


def test_tune_never_loses_to_the_first_pass(rescore, write, models, tmp_path):
    lists = jsonl({key: [("mat the on", 0), ("the cat sat", -1e-6)] for key in ("a-1", "a-2")})
    references = "--ref", write("ref", "a-1 mat the on\na-2 mat the on")
    tuned = rescore.json("tune", write("in.jsonl", lists), *references, *models, "-o", "c.toml")
    config = tomllib.loads((tmp_path / "c.toml").read_text())
    assert (tuned["errors"], config["lm_scale"], config["word_penalty"]) == (0, 0, 0)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("lm_scale = ", "c.toml: invalid TOML"),
        ("version = 99", "newer release"),
        ("\nlm_scale = nan\n[[models]]\npath = 'x'", "c.toml:2: lm_scale must be"),
        ("LM_SCALE = 1\n[[models]]\npath = 'x'", "c.toml:1: unknown setting 'LM_SCALE'"),
        ("lm_scale = 1", "needs a [[models]]"),
        ("[[models]]\npath = 'absent.bin'", "absent.bin: No such file"),
    ],
)
def test_bad_configs(rescore, write, config, message):
    assert message in rescore.fails(
        "run", write("in.jsonl", jsonl(LISTS)), "--config", write("c.toml", config)
    )


def test_models_keep_their_weights_in_any_order(rescore, write, toy):
    tables = (
        f"[[models]]\npath = '{toy / n}'\nweight = {w}\n" for n, w in (("lm.bin", 9), ("lm.rnn", 1))
    )
    command = "ppl", toy / "valid.txt", "--config", write("c.toml", "".join(tables))
    swapped = rescore.json(*command, "--lm", toy / "lm.rnn", "--lm", toy / "lm.bin")
    assert swapped["perplexity"] == pytest.approx(rescore.json(*command)["perplexity"])


def test_a_config_for_the_bundled_model_moves_alone(rescore, write, tmp_path):
    lists, reference = (
        write("in.jsonl", jsonl(LISTS)),
        write("ref", "a-1 the cat sat on the mat\nb-1"),
    )
    rescore("tune", lists, "--ref", reference, "-o", "c.toml")
    moved = write("far/away/c.toml", (tmp_path / "c.toml").read_text())
    here, there = (rescore("run", lists, "--to", "jsonl", "--config", x) for x in ("c.toml", moved))
    assert here.stdout == there.stdout
    assert "lm_score" in there.stdout


def test_the_summary_stays_out_of_a_pipe(rescore, write, models):
    flags = "--write-words", "words.txt", "-o", "ark,t:|cat > lat.txt"
    result = rescore("run", write("in.jsonl", jsonl(LISTS)), *models, *flags)
    assert result.stdout == ""
    assert "utterances: 2" in result.stderr


def test_a_failed_run_leaves_the_old_output(rescore, write, models, tmp_path):
    output = write("out.txt", "precious")
    rescore.fails("run", write("in.jsonl", jsonl(LISTS) + "{"), *models, "-o", output)
    assert output.read_text() == "precious"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.txt"]
    assert "does not exist" in rescore.fails("run", "in.jsonl", *models, "-o", "absent/out.txt")
