"""`--unit char`, on scripts that put no spaces between words."""

import json
import random
from pathlib import Path

import jiwer
import pytest

from rescore import Rescorer
from tests.toys import jsonl

LANGUAGES = {
    "chinese": (["我们", "他们", "学生"], ["喜欢", "学习", "看见"], ["中文", "音乐", "朋友"]),
    "thai": (["ฉัน", "เขา", "นักเรียน"], ["ชอบ", "ดื่ม", "ทำ"], ["น้ำ", "ข้าว", "ดนตรี"]),
}


@pytest.fixture(params=LANGUAGES)
def sentences(request):
    """Each is a list of words."""
    generator = random.Random(0)
    return [[generator.choice(slot) for slot in LANGUAGES[request.param]] for _ in range(300)]


def spaced(words, spacing):
    return {"none": "".join(words), "words": " ".join(words), "all": " ".join("".join(words))}[
        spacing
    ]


def train(rescore, write, sentences, spacing="none", *flags):
    text = write("text", "\n".join(spaced(words, spacing) for words in sentences))
    rescore("train", "ngram", text, *(flags or ("--unit", "char")), "-o", f"{spacing}.bin")
    return f"{spacing}.bin"


def test_the_error_rate_is_jiwers_without_spaces(rescore, write, sentences):
    said, heard = sentences[:40], sentences[40:80]
    for name, lines, spacing in (("ref", said, "none"), ("hyp", heard, "words")):
        write(name, "".join(f"u{n} {spaced(x, spacing)}。\n" for n, x in enumerate(lines)))
    result = rescore.json("wer", "ref", "hyp", "--unit", "char")
    assert result["wer"] == pytest.approx(
        100 * jiwer.cer(*([spaced(x, "none") for x in lines] for lines in (said, heard)))
    )
    assert "CER" in rescore("wer", "ref", "hyp", "--unit", "CHAR", "--report", "r.html").stdout
    page = Path("r.html").read_text()
    assert "<th>characters</th>" in page
    assert "<h2>Character error rate</h2>" in page


def test_spaces_change_no_score(rescore, write, sentences):
    models = [train(rescore, write, sentences, spacing) for spacing in ("none", "words")]
    models.append(train(rescore, write, sentences, "all", "--unit", "word"))
    results = [
        rescore.json("ppl", write("valid", spaced(sentences[0], x)), "--lm", lm, "--unit", "char")
        for lm in models
        for x in ("none", "words", "all")
    ]
    assert {each["tokens"] for each in results} == {len("".join(sentences[0])) + 1}
    perplexities = [each["perplexity"] for each in results]
    assert perplexities == pytest.approx([perplexities[0]] * 6 + [perplexities[6]] * 3)
    assert perplexities[6] == pytest.approx(perplexities[0], rel=0.01)


@pytest.mark.parametrize("scale", [0.0, 0.5])
def test_the_penalty_is_for_each_character(rescore, write, sentences, scale):
    lm, texts = train(rescore, write, sentences), [spaced(sentences[0], "words"), "ab c。"]
    free, paying = (
        Rescorer.load(lm=lm, unit="char", lm_scale=scale, word_penalty=penalty).rescore(texts)
        for penalty in (0, -2)
    )
    scores = {result.text: result.score for result in free}
    paid = {result.text: scores[result.text] - result.score for result in paying}
    assert paid == pytest.approx({texts[0]: 2 * len("".join(sentences[0])), texts[1]: 6})


@pytest.mark.parametrize("flags", [(), ("--dynamic",)])
def test_tuning_counts_characters_and_run_agrees(rescore, write, sentences, flags):
    """The recogniser likes to drop the last character, or to swap the first two."""
    said = {f"a-{n}": spaced(words, "none") for n, words in enumerate(sentences[:30])}
    lists = {k: [(x[:-1], -1), (x[1::-1] + x[2:], -1.2), (x, -2)] for k, x in said.items()}
    given = (
        write("in", jsonl(lists)),
        "--ref",
        write("ref", "".join(f"{k} {x}\n" for k, x in said.items())),
    )
    models = "--lm", train(rescore, write, sentences), "--unit", "char", *flags
    tuned = rescore.json("tune", *given, *models, "-o", "best.toml")
    result = rescore.json("run", *given, "--config", "best.toml", "--to", "jsonl", "-o", "out")
    assert result["words"] == tuned["words"] == len("".join(said.values()))
    assert (result["first_pass"]["errors"], result["errors"], tuned["errors"]) == (30, 0, 0)
    records = map(json.loads, Path("out").read_text().splitlines())
    assert [record["hypotheses"][0]["text"] for record in records] == list(said.values())


def test_a_boosted_name_is_found_inside_a_token(rescore, write):
    lm = train(rescore, write, [["我叫", name] for name in ("李明", "李名")] * 9)
    lists = write("in", jsonl({"a": [("我叫李明", -1), ("我叫李名", -1.5)]}))
    flags = "--lm", lm, "--unit", "char", "--boost", write("names", "李名\n")
    assert rescore("run", lists, *flags).stdout == "a 我叫李名\n"


def test_classify_and_sample_follow_a_configs_unit(rescore, write):
    lines = {"school": "他在学校学习中文", "market": "股票市场上涨"}
    for name, line in lines.items():
        rescore("train", "ngram", write("text", f"{' '.join(line)}\n" * 9), "-o", f"{name}.bin")
        write(f"{name}.toml", f'unit = "char"\n[[models]]\npath = "{name}.bin"')
    classes = (f"--class={name}={name}.toml" for name in lines)
    printed = rescore("classify", write("text", "\n\n".join(lines.values())), *classes).stdout
    assert [json.loads(line)["class"] for line in printed.splitlines()] == list(lines)
    drawn = rescore("sample", "--config", "school.toml", "--prompt", "他在学", "--temperature", 0)
    assert (drawn.stdout.strip(), drawn.stderr) == (lines["school"], "")
