from pathlib import Path

import pytest

from rescore.text.normalize import training_words
from rescore.text.sentences import prose_sentences
from tests.toys import SMALL, jsonl, lm_scores


@pytest.mark.parametrize(
    ("prose", "expected"),
    [
        ("Hello, world. It’s a well-known\nfact!", ["hello world", "it's a well known fact"]),
        (
            "Mr. Smith met J. R. Jones. So did I. Then?",
            ["mister smith met j r jones", "so did i", "then"],
        ),
        ("“Stop!” she said. “Why?” He left.", ["stop she said", "why", "he left"]),
        ("It cost 3.5 million... or so. yes.", ["it cost three point five million or so", "yes"]),
        ("Ça va ? Très bien, Ｍａｘ.", ["ça va", "très bien max"]),
        ("Привет, мир! Как дела?", ["привет мир", "как дела"]),
        ("नमस्ते दुनिया। ठीक है।", ["नमस्ते दुनिया", "ठीक है"]),
        ("你好。再见！", ["你好", "再见"]),
        ("İstanbul [noise] güzel.", ["istanbul güzel"]),
        (
            "ONE LINE\nANOTHER LINE\n\nNEW DOCUMENT",
            ["one line", "another line", "", "new document", ""],
        ),
        ("Say <UNK> <unk> now.", ["say <unk> <unk> now"]),
        ("ask mr. smith\nor me", ["ask mister smith", "or me", ""]),
        ("a\nb\nstop. Go\nc\nd\ne", ["a", "b", "stop", "go", "c", "d", "e", ""]),
        ("One\nlong\nthought\nthat\nwraps\noften.", ["one long thought that wraps often"]),
        ("A paragraph.\n\nAnother.\n\n\nA document.", ["a paragraph", "another", "", "a document"]),
    ],
)
def test_prose(prose, expected):
    assert [" ".join(words) for words in prose_sentences(prose.split("\n"))] == expected


@pytest.mark.parametrize(
    ("written", "said"),
    [
        (
            "5€ 1£ or 2 €3 in 1999 €",
            "five euros one pound or two three euros in nineteen ninety nine",
        ),
        (".5 or (.05), not 4.5", "point five or point zero five not four point five"),
        ("-.5, $.50, the 21st.5", "minus point five fifty cents the twenty first five"),
        ("$9.50, $1 or $0.05", "nine dollars fifty cents one dollar or five cents"),
        ("£5 million, €2.5bn", "five million pounds two point five billion euros"),
        ("-5% of 1,250", "minus five percent of one thousand two hundred fifty"),
        ("3:30, 3:05pm, 6:00", "three thirty three oh five pm six o'clock"),
        ("the 21st of the 1990s", "the twenty first of the nineteen nineties"),
        ("1905 to 2019", "nineteen oh five to twenty nineteen"),
        ("U.S. C++ and C#", "u s c plus plus and c sharp"),
        ("COVID-19 at #007", "covid nineteen at number zero zero seven"),
        ("9" * 5000, " ".join(["nine"] * 5000)),
        ("В 2020 году", "в 2020 году"),
    ],
    ids=lambda text: text[:20],
)
def test_written_forms_become_the_words_that_were_said(written, said):
    assert " ".join(training_words(written, 2)) == said


def test_a_long_row_of_thousands_is_read_once():
    """Reading it again from each comma would take minutes."""
    words = training_words("1" + ",000" * 30_000 + "0", 2)
    assert words == ["one", *["zero"] * 90_001]


def test_the_first_rules_keep_digits():
    assert training_words("Mr. Lee paid $3.50", 1) == ["mr", "lee", "paid", "3.50"]


@pytest.mark.parametrize("flags", [["--normalize"], []])
def test_hypotheses_are_scored_as_said_and_come_out_as_written(rescore, write, flags):
    text = write("text", "it rose five percent on the twenty first\nit fell\n")
    rescore("train", "ngram", text, "-o", "lm.bin", *flags)
    written, said = "It rose 5% on the 21st.", "it rose five percent on the twenty first"
    lists = write("in", jsonl({"u": [(written, 0), (said, 0)]}))
    scores = lm_scores(rescore("run", lists, "--lm", "lm.bin", "--to", "jsonl").stdout)["u"]
    assert scores[written] == scores[said]


def test_a_checkpoint_of_the_first_rules_resumes_under_them(rescore, write, monkeypatch):
    text = write("text", "It cost 5 pounds. It cost 7 pounds.")
    command = "train", "rnn", text, "--valid", text, "--normalize", "-o", "lm.rnn", *SMALL
    with monkeypatch.context() as patch:
        patch.setattr("rescore.api.corpus.RULES_VERSION", 1)
        patch.setattr(Path, "unlink", lambda *_, **__: None)
        rescore(*command, "--epochs", 1)
    assert "resuming" in rescore(*command, "--epochs", 1).stderr
    assert rescore.json("info", "lm.rnn")["rules_version"] == 1
    assert rescore.json("ppl", text, "--lm", "lm.rnn")["oov"] == 0


@pytest.mark.parametrize(
    "training",
    [
        ["ngram", "-o", "lm.bin"],
        ["ngram", "-o", "lm.arpa.gz"],
        [
            "rnn",
            "-o",
            "lm.rnn",
            "--valid",
            "prose.txt",
            "--hidden",
            4,
            "--embedding",
            4,
            "--epochs",
            1,
        ],
    ],
)
def test_a_model_keeps_its_rules(rescore, write, training):
    prose = write("prose.txt", "The cat sat. The dog,\nhowever, slept!")
    rescore("train", *training, prose, "--normalize")
    result = rescore.json(
        "ppl", write("test.txt", "The DOG sat. The cat slept."), "--lm", training[2]
    )
    assert (result["tokens"], result["oov"]) == (8, 0)


def test_ppl_matches_case_and_punctuation_to_the_model(rescore, toy, write):
    def ppl(text, *flags):
        return rescore.json("ppl", write("text.txt", text), "--lm", toy / "lm.bin", *flags)

    clean = ppl("the cat sat\n")
    assert clean["normalization"] == "verbatim"
    for text in ("THE CAT SAT\r\n", "\ufeffThe cat\tsat.\n\n", "<s> the cat sat </s>"):
        assert ppl(text)["perplexity"] == clean["perplexity"]
    assert ppl("THE CAT SAT", "--verbatim")["oov"] == 3
