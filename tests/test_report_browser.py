"""The report as a reader uses it: opened from disk, in Chromium."""

import base64
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from rescore.formats.audio import RATE, Audio
from rescore.formats.cues import cues_of
from rescore.lattice.utterance import Word
from rescore.report.page import passages
from tests.test_audio import HELLO, STUFF, TINY, encode, samples_of, speech  # noqa: F401
from tests.test_report import LISTS, NGRAM, kenlm_score
from tests.toys import jsonl

MARGIN = 0.25


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser):
    """Opens a report, which must raise no error and ask for no other file."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))

    def opened(path):
        page.goto(Path(path).resolve().as_uri())
        page.on("request", lambda x: x.url.startswith("blob:") or faults.append(x.url))
        return page

    yield opened
    page.close()
    assert not faults


def texts(page, selector):
    return [text.strip() for text in page.locator(selector).all_text_contents()]


def test_a_large_report_is_paged_searched_and_sorted(rescore, write, show):
    keys = [f"r{number // 10}-{number % 10}" for number in range(10_000)]

    def transcripts(name, has_error):
        lines = (f"{key} on the {'wall' if has_error(key) else 'roof'}\n" for key in keys)
        return write(name, "".join(lines))

    rescore(
        *("wer", transcripts("ref", lambda _: False), "--report", "r.html"),
        transcripts("new", lambda key: key.startswith("r500-")),
        *("--against", transcripts("old", lambda key: key.endswith("-1"))),
    )
    page = show("r.html")
    assert page.locator("*").count() < 2000
    expect(page.locator("section").first).to_have_css("background-color", "rgb(255, 255, 255)")
    assert texts(page, ".chip")[:3] == ["all 10,000", "fixed 999", "broken 9"]
    page.select_option("#utterances select", "input")
    page.fill("#utterances .pager input", "99999")
    page.keyboard.press("Enter")
    assert texts(page, "article h3") == keys[-20:]
    page.fill("#utterances [type=search]", "R7-3")
    assert texts(page, "article h3") == ["r7-3"]
    page.fill("#utterances [type=search]", "")
    page.click(".chip:has-text('broken')")
    assert texts(page, "#utterances output")[0] == "1–9 of 9"
    page.click("#recordings th button:has-text('errors added')")
    name, *_, added = texts(page, "#recordings .rows tr:first-child td")
    assert (name, added) == ("r500", "+9")
    page.click("#recordings .rows tr")
    assert texts(page, "article h3") == keys[5000:5010]
    page.click("#confusions .rows tr:has-text('roof')")
    assert texts(page, "#utterances output")[0] == "1–20 of 1,009"


def test_markup_in_the_input_stays_text(rescore, write, show):
    word, recording = "</script><!--<img/src=x/onerror=alert(1)>&amp;{{7*7}}", "<marquee>'\""
    path, model = "<img src=x>.jsonl", "<marquee>.arpa"
    shutil.copy(NGRAM, model)
    write(path, jsonl({f"{recording}-1": [(f"the {word}", -1.0), ("the cat", -1.1)]}))
    rescore(
        *("tune", path, "--lm", model, "--ref", write("said", f"{recording}-1 the cat\n")),
        *("--verbatim", "-o", "c.toml", "--report", "r.html"),
    )
    page = show("r.html")
    assert [page.locator(x).count() for x in ("img, marquee", "script", ".cell")] == [0, 2, 169]
    assert page.title() == f"rescore tune: {path}"
    assert texts(page, "article h3") == [f"{recording}-1"]
    assert texts(page, "#recordings .rows td:first-child") == [recording]
    assert texts(page, "article dd") == ["the cat", f"the {word}"]  # one utterance moves no weights
    assert word in texts(page, "#confusions .rows td")
    assert model in texts(page, ".scores thead th")
    assert path in texts(page, "#settings dd")


def test_lists_show_their_differences_and_scores_but_no_sound(rescore, write, show):
    lists = write("in", jsonl({"a-2": LISTS["a-2"]}))
    rescore("run", lists, "--lm", NGRAM, "--no-cautious", "--report", "r.html")
    page = show("r.html")
    assert texts(page, "article .differs") == ["on", "sat"]
    assert float(texts(page, ".scores tbody td")[1]) == kenlm_score("the cat on")
    assert not page.locator("#passages, .word").count()


def played(page, node):
    """Clicks, waits until the sound stops by itself, and gives the span that was played."""
    audio = page.locator("audio")
    audio.evaluate("audio => { audio.onseeking = () => audio.began = audio.currentTime }")
    node.click()
    page.wait_for_function("() => document.querySelector('audio').paused")
    return audio.evaluate("audio => [audio.began, audio.currentTime]")


def test_a_click_plays_a_word_and_the_least_sure_passage_is_first(
    rescore,
    speech,  # noqa: F811
    write,
    show,
    monkeypatch,
):
    quiet, hello, stuff = np.zeros(4 * RATE), samples_of(speech[HELLO]), samples_of(speech[STUFF])
    sound = np.concatenate([quiet, hello, quiet, stuff, quiet])
    talk, key = encode(Path("a talk #1?.wav"), sound), '"></script><img/src=x>'
    parts = [
        {"audio_filepath": str(talk), "offset": 2, "id": key},
        {"audio_filepath": str(speech[HELLO])},
    ]
    monkeypatch.setattr(passages, "MOST_HOURS", len(sound) / RATE / 3600)
    flags = "--asr", TINY, "--lm", NGRAM, "--to", "ctm", "--report", "r.html"
    ctm = rescore("run", write("parts.jsonl", "\n".join(map(json.dumps, parts))), *flags).stdout
    rows = [row for row in map(str.split, ctm.splitlines()) if row[0] != HELLO]
    talk.unlink()
    page = show(Path("r.html").rename("moved.html"))

    assert "1 of the utterances cannot be played" in " ".join(texts(page, "p.warning"))
    doubts = [
        sum(1 - float(word.get_attribute("title")) for word in each.locator(".word").all())
        for each in page.locator(".passage").all()
    ]
    assert len(doubts) > 1
    assert doubts == sorted(doubts, reverse=True)
    assert sum(doubts) == pytest.approx(sum(1 - float(row[5]) for row in rows), abs=0.1)
    page.select_option("#passages select", "input")
    assert texts(page, ".passage .word") == [row[4] for row in rows]

    at = next(at for at, row in enumerate(rows) if "belly" in row[4])
    start, seconds = float(rows[at][2]) - 2, float(rows[at][3])
    first, last = played(page, page.locator(".passage .word").nth(at))
    assert first == pytest.approx(start - MARGIN, abs=0.03)
    assert -0.03 < last - (start + seconds + MARGIN) < 2  # a busy machine stops late
    page.locator(".time").first.click()
    expect(page.locator("audio")).to_have_js_property("paused", False)
    assert page.locator("audio").evaluate("audio => audio.currentTime") < first
    page.keyboard.press("Escape")
    assert page.locator("audio").evaluate("audio => audio.paused")

    opus = base64.b64decode(page.text_content("[data-sound]"))
    held = np.concatenate(list(Audio(Path("held"), opus).samples()))
    assert np.corrcoef(held, sound[2 * RATE :])[0, 1] > 0.8


@pytest.mark.parametrize("seed", range(5))
def test_passages_are_the_subtitles(seed):
    rng, words, now = random.Random(seed), [], 0.0
    for _ in range(200):
        start, now = now, now + rng.choice([0.2, 0.3, 0.5, 3])
        words.append(Word(rng.choice(["a", "longer", "end.", "so,", "Mr."]), start, start + 0.2))
    starts = passages.passage_starts(words)
    cut = [words[first:last] for first, last in zip(starts, [*starts[1:], None], strict=True)]
    cues = cues_of([[[word] for word in words]])
    assert [[x.word for x in some] for some in cut] == ["".join(x.lines).split() for x in cues]


def test_a_token_longer_than_a_subtitle_is_one_passage():
    assert passages.passage_starts([Word("你好" * 40, 0, 20), Word("再见", 25, 26)]) == [0, 1]
