"""`learn` among the files and the habits of a subtitler: names, labels, comments, shared rules."""

from pathlib import Path

import pytest

import rescore as api
from rescore.pipeline.correction.files import read_table
from rescore.utils.errors import InputError
from tests.test_editing import LM, TABLE, learn, lessons, mended, written

pytestmark = pytest.mark.usefixtures("write")  # for its working folder

KUYPER = "Ask Kiper now.", "Ask Kuyper now."
UNCAS = "Ask Uncus now.", "Ask Uncas now."
BALAAM = "So Balam rode.", "So Balaam rode."


@pytest.mark.parametrize("has_a_namesake", [False, True])
def test_a_config_with_a_number_keeps_to_its_own_history(has_a_namesake):
    if has_a_namesake:
        learn("monday", *KUYPER)
    learn("tuesday", *UNCAS, output="mine.2.toml")
    assert learn("wednesday", *BALAAM, output="mine.2.toml").recordings == 2
    assert not list(Path().glob("*earlier.bin"))


def test_a_config_that_was_moved_alone_does_not_start_afresh():
    learn("monday", *KUYPER)
    Path("moved").mkdir()
    Path("mine.toml").rename("moved/mine.toml")
    with pytest.raises(InputError, match=r"mine\.corrections\.toml: this is missing"):
        learn("tuesday", *UNCAS, output="moved/mine.toml")


def test_the_comments_in_a_config_stay():
    learn("monday", *KUYPER)
    config = Path("mine.toml")
    config.write_text("# The podcast\n" + config.read_text().replace("6.0", "6.0  # or 4"))
    learn("tuesday", *UNCAS)
    learn("wednesday", *BALAAM)
    assert config.read_text().startswith("# The podcast\n# or 4\nversion")


def test_a_shared_table_and_its_copy_may_both_be_edited(write):
    rules = '# House style\nrules = [{ heard = "okay", meant = "OK" }, %s]'
    write("house.toml", rules % '{ heard = "till", meant = "until" }')
    base = write("base.toml", f'corrections = "house.toml"\n[[models]]\npath = "{LM}"\n')
    learn("monday", *KUYPER, config=base)
    TABLE.write_text(TABLE.read_text().replace('{ heard = "okay", meant = "OK" },', ""))
    learn("tuesday", *UNCAS, config=base)
    assert written("It is okay till noon.") == "It is okay until noon."
    write("house.toml", rules % '{ heard = "till", meant = "up to" }')
    learn("wednesday", *BALAAM, config=base)
    assert written("It is open till noon.") == "It is open up to noon."
    assert TABLE.read_text().count("# House style") == 1


def test_a_rule_of_the_user_wins_wherever_it_stands():
    learn("monday", *KUYPER)
    own = '{ heard = "Kiper", meant = "Kuijper" },\n]'
    TABLE.write_text(TABLE.read_text().replace("\n]", own, 1))
    assert written("Ask Kiper.") == "Ask Kuijper."


def test_the_language_of_a_rule_is_any_tag(write):
    table = 'rules = [{ heard = "till", meant = "until", language = "%s" }]'
    for tag in ("EN", "en-GB"):
        assert read_table(write("t.toml", table % tag)).rules[0].language == "en"
    with pytest.raises(InputError, match="such as en"):
        read_table(write("t.toml", table % "english"))


@pytest.mark.parametrize(
    "label", ["MARLOWE:", "- Ann Marlowe:", "Speaker 2:", "(GUFFAWS)", "[loud guffaws]"]
)
def test_labels_of_speakers_and_sounds_teach_nothing(label):
    pair = "Kiper is in. Kiper is out.", f"{label} Kuyper is in. {label} Kuyper is out."
    table = lessons(pair).table()
    assert (list(map(str, table.rules)), table.phrases) == (["kiper → Kuyper"], ["Kuyper"])


def test_spoken_words_that_look_like_a_label_are_kept():
    pair = "Dear Kiper, we met (with Uncus) today.", "Dear Kuyper: we met (with Uncas) today."
    assert lessons(pair).table().phrases == ["Kuyper", "Uncas"]


def test_capitals_for_emphasis_are_not_spread():
    table = lessons(("It was a ghastly thing.", "It was a GHASTLY thing.")).table()
    assert (table.rules, table.phrases) == ([], [])
    acronym = "Ask the nasa office.", "Ask the NASA office."
    assert mended("So nasa won.", acronym, acronym) == "So NASA won."
    assert mended("So the gpu won.", ("Use a gpu now.", "Use a GPU now.")) == "So the GPU won."


def test_a_shared_opening_is_not_the_same_recording(write):
    cues = "1\n00:00:00,000 --> 00:00:02,000\n{}\n\n2\n00:00:03,000 --> 00:00:05,000\n{}\n".format
    opening = "Welcome to the show, where we talk about the news."
    for day, pair, replaced in (("mon", KUYPER, 0), ("tue", UNCAS, 0), ("tue", UNCAS, 1)):
        source, ref = (write(f"{x}/{day}.srt", cues(opening, pair[x])) for x in (0, 1))
        assert api.learn(source, ref=ref, lm=LM, output="mine.toml").learned.replaced == replaced


def test_undoing_a_rewrite_does_not_blame_the_models(caplog):
    learn("monday", "I saw Catherine.", "I saw Kathryn.")
    assert learn("tuesday", "To Catherine II.", "To Catherine II.").rules == 0
    assert "from 0 errors to 1; that was before this learning" in caplog.text
