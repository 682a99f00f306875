import pytest

from rescore.text.prose import prose_sentences


@pytest.mark.parametrize(
    ("prose", "expected"),
    [
        ("Hello, world. It’s a well-known\nfact!", ["hello world", "it's a well known fact"]),
        (
            "Mr. Smith met J. R. Jones. So did I. Then?",
            ["mr smith met j r jones", "so did i", "then"],
        ),
        ("“Stop!” she said. “Why?” He left.", ["stop she said", "why", "he left"]),
        ("It cost 3.5 million... or so. yes.", ["it cost 3.5 million or so", "yes"]),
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
        ("ask mr. smith\nor me", ["ask mr smith", "or me", ""]),
        ("a\nb\nstop. Go\nc\nd\ne", ["a", "b", "stop", "go", "c", "d", "e", ""]),
        ("One\nlong\nthought\nthat\nwraps\noften.", ["one long thought that wraps often"]),
        ("A paragraph.\n\nAnother.\n\n\nA document.", ["a paragraph", "another", "", "a document"]),
    ],
)
def test_prose(prose, expected):
    assert [" ".join(words) for words in prose_sentences(prose.split("\n"))] == expected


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
