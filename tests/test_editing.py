"""The editor's loop: `learn` from a few corrections, day after day, and rules without weights."""

import random
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import rescore as api
from rescore.config import Config
from rescore.config.file import read_config
from rescore.decode import audio
from rescore.decode.long_form import Speech
from rescore.decode.recognisers import load_recogniser
from rescore.decode.scorer import Spellings
from rescore.decode.steering import FOR_ATTENTION, Steering
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_path, best_paths, best_words
from rescore.pipeline.correction.files import read_table, rule_of, write_table
from rescore.pipeline.correction.rewrites import Rewriter
from rescore.pipeline.jobs import Scored
from rescore.pipeline.pipeline import load_mixture
from rescore.tuning.learning.history import Entry, merged, read_history
from rescore.tuning.learning.vocabulary import Lessons
from rescore.utils.errors import InputError
from rescore.utils.writing import locked
from tests.test_audio import encode, save_tiny_model, tone
from tests.toys import random_lattice

pytestmark = pytest.mark.usefixtures("write")  # for its working folder

STORED = Path(__file__).parent / "stored"
LM = STORED / "ngram-1.arpa"
TABLE = Path("mine.corrections.toml")
LONG = (
    "We met at the station on a cold morning, and walked along the river to the old mill, where "
    "the others were waiting for us with bread, cheese and a very large pot of tea."
)


def learn(name, recognised, corrected, **more):
    keywords = {"lm": LM, "output": "mine.toml"} | more
    return api.learn({name: [recognised]}, ref={name: corrected}, **keywords).learned


def written(text, config="mine.toml", **more):
    return api.run({"new": [text]}, config=config, **more).transcripts["new"]


def lessons(*pairs):
    return Lessons([Entry(str(at), str(at), "", *pair) for at, pair in enumerate(pairs)])


def mended(text, *pairs):
    return " ".join(Rewriter(lessons(*pairs).table().rules).text(text.split()))


@pytest.mark.parametrize(
    ("recognised", "corrected", "later", "expected"),
    [
        (
            "Ask Dr. Kiper now.",
            "Ask Dr. Kuyper now.",
            "Kiper's here, Kiper.",
            "Kuyper's here, Kuyper.",
        ),
        ("I saw Catherine.", "I saw Kathryn.", "Is Catherine in?", "Is Kathryn in?"),
        ("Run cube control now.", "Run kubectl now.", "Cube control fails.", "Kubectl fails."),
        ("It is on Github now.", "It is on GitHub now.", "Use github.", "Use GitHub."),
        ("We use Open AI here.", "We use OpenAI here.", "(Open AI)", "(OpenAI)"),
        (
            "Meet John Smith now.",
            "Meet Jon Smyth now.",
            "John Smith and John",
            "Jon Smyth and John",
        ),
        ("Then Uncus spoke.", "THEN UNCAS SPOKE", "So Uncus went.", "So Uncas went."),
        ("THEN UNCUS SPOKE", "Then Uncas spoke.", "SO UNCUS WENT", "SO UNCAS WENT"),
        ("I saw Shivon.", "I saw Siobhan.", "Is Shivon in?", "Is Siobhan in?"),
        ("We use GPT 4 here.", "We use GPT-4 here.", "So GPT 4 won.", "So GPT-4 won."),
        # Only one of the places was corrected.
        ("So Kiper and Kiper.", "So Kuyper and Kiper.", "Hi, Kiper.", "Hi, Kuyper."),
    ],
)
def test_one_correction_of_a_name_is_enough(recognised, corrected, later, expected):
    assert mended(later, (recognised, corrected)) == expected


@pytest.mark.parametrize(
    ("recognised", "corrected"),
    [
        ("I like there house.", "I like their house."),
        ("It is the principle aim.", "It is the principal aim."),
        ("I met Joan today.", "I met John today."),
        ("He works at apple now.", "He works at Apple now."),
        ("It was for us all.", "It was for US all."),
        ("It was Gordon's idea.", "It was Gordons idea."),
        ("Lower the top mast now.", "Lower the topmasts now."),
        ("Take 15 mg of it.", "Take 50 mg of it."),
        ("She has hypertension now.", "She has hypotension now."),
        ("Give him hydroxyzine now.", "Give him hydralazine now."),
        ("We left. Then we ate.", "We left, then we ate."),
        ("So, um, we left.", "So we left."),
    ],
)
def test_a_word_that_is_right_elsewhere_is_never_rewritten(recognised, corrected):
    assert lessons((recognised, corrected), (recognised, corrected)).table().rules == []


def test_common_words_are_not_boosted_and_need_a_context():
    assert lessons(("I like there house.", "I like their house.")).table().phrases == []
    pairs = [(f"{x} the cash key.", f"{x} the hash key.") for x in ("Press", "Use", "Hit")]
    assert mended("The cash key, not cash.", *pairs[:2]) == "The cash key, not cash."
    assert mended("The cash key, not cash.", *pairs) == "The hash key, not cash."


def test_a_rewrite_that_the_user_undoes_is_retired():
    first, back = ("I saw Catherine.", "I saw Kathryn."), ("To Kathryn II.", "To Catherine II.")
    assert mended("So Catherine and Kathryn.", first, back) == "So Catherine and Kathryn."


def test_a_name_that_was_left_needs_later_corrections():
    both = "So Catherine met Catherine.", "So Kathryn met Catherine."
    again = "I saw Catherine.", "I saw Kathryn."
    assert mended("So Catherine.", both) == mended("So Catherine.", again, both) == "So Catherine."
    assert mended("So Catherine.", both, again) == "So Kathryn."


@pytest.mark.parametrize("seed", range(3))
def test_any_text_gives_a_table_that_reads_back(seed):
    chance = random.Random(seed)
    pieces = [
        "Kip",
        "er",
        "the",
        "'s",
        "-",
        ".",
        ",",
        '"',
        "\\",
        "#",
        "é",
        "ß",
        "İ",
        "中文",
        "4",
        "\x7f",
    ]
    pieces += ["[noise]", "<unk>", "—", "Dr.", "A", "’", *" " * 9]

    def pair():
        ours = chance.choices(pieces, k=chance.randrange(25))
        theirs = (chance.choice(pieces) if chance.random() < 0.15 else x for x in ours)
        return (f"it is the {''.join(x)} of the day" for x in (ours, theirs))

    for _ in range(60):
        taught = lessons(pair(), pair())
        write_table(table := taught.table(), TABLE)
        assert read_table(TABLE) == replace(table, words=[], phrases=tuple(table.phrases))
        assert "day" in "".join(taught.text(table))


@pytest.mark.parametrize("corrected", ["", "[music]", "...", "42", "Kuyper", "我们在北京见面。"])
def test_next_to_no_text_is_no_fault(corrected):
    learn("monday", "Kiper", corrected)
    assert written("So it goes.") == "So it goes."


def test_audio_is_encoded_once_and_its_default_recogniser_is_stored(monkeypatch):
    save_tiny_model("ctc", Path("model"))
    recogniser, asked = load_recogniser(Path("model").resolve(), "cpu", None), []
    segment = Speech(np.float32(tone(1)), 0.0, np.array([[0.0, 1.0]]))
    monkeypatch.setattr(audio, "speech_in", lambda _: [segment])
    monkeypatch.setattr(audio, "load_recogniser", lambda x, *_: asked.append(x) or recogniser)
    monkeypatch.setattr(audio, "_suits_parakeet", lambda *_: True)
    with mock.patch.object(recogniser, "frames", wraps=recogniser.frames) as encoder:
        for day, hertz in (("monday", 440), ("tuesday", 500), ("copy", 500)):
            path = encode(Path(f"{day}.wav"), tone(1, hertz))
            summary = api.learn(path, ref={day: "Abba"}, lm=LM, output="mine.toml")
    assert (encoder.call_count, summary.learned.recordings) == (3, 2)
    assert read_config(Path("mine.toml")).asr.source == audio.PARAKEET == asked[-1]
    api.run(path, config="mine.toml", language="ja")
    assert asked[-1] == audio.WHISPER
    api.run(path, config="mine.toml", language="ja", asr=audio.PARAKEET)
    assert asked[-1] == audio.PARAKEET


def test_the_last_spelling_wins():
    pairs = ("I saw Kyperr.", "I saw Kuyper."), ("I saw Kuyper.", "I saw Kuijper.")
    assert mended("So Kyperr or Kuyper.", *pairs) == "So Kuijper or Kuijper."
    assert lessons(*pairs).table().phrases == ["Kuijper"]


def test_a_word_of_another_language_stays_there():
    pair = "I spoke with Della about the new house.", "I spoke with Dellah about the new house."
    italian = "La casa della mia famiglia non è molto grande."
    assert (mended(italian, pair), mended(pair[0], pair)) == (italian, pair[1])


def test_the_text_lacks_what_may_have_been_overlooked():
    taught = lessons(("Kiper met Blorgast and Kiper left.", "Kuyper met Blorgast and Kiper left."))
    assert "".join(taught.text(taught.table())).split() == [
        "Kuyper",
        "met",
        "and",
        "Kuyper",
        "left.",
    ]


@pytest.mark.parametrize("flags", [{}, {"config": "mine.toml"}, {"lm": None}])
def test_each_day_adds_to_the_last(flags):
    first = learn("monday", "Ask Kiper now.", "Ask Kuyper now.")
    assert (first.corrections, first.new_phrases) == (1, ["Kuyper"])
    second = learn("tuesday", "Kiper met Uncus.", "Kuyper met Uncas.", **flags)
    assert (second.corrections, second.new_rewrites) == (1, ["uncus → Uncas"])
    assert (second.recordings, second.words) == (2, 6)
    # The files move with the config, which may be renamed. A list does not displace the phrases.
    Path("moved").mkdir()
    for path in list(Path().glob("mine.*")):
        shutil.move(path, Path("moved", path.name.replace("mine.toml", "work.toml")))
    shutil.copy(LM, "moved/lm.arpa")
    third = learn(
        "wednesday", "So Balam.", "So Balaam.", lm="moved/lm.arpa", output="moved/work.toml"
    )
    assert third.recordings == 3
    text = written("Kiper, Uncus, Balam and kuyper.", "moved/work.toml", boost=["Ann Lee"])
    assert text == "Kuyper, Uncas, Balaam and Kuyper."


def test_one_command_serves_every_day(write):
    """Its `--config` is the output, which the first day lacks; or a base that stays the same."""
    assert learn("monday", "Ask Kiper.", "Ask Kuyper.", config="mine.toml").recordings == 1
    base = write("base.toml", f'beam = 3\n[[models]]\npath = "{LM}"\n')
    learn("tuesday", "Ask Uncus.", "Ask Uncas.", config=base, lm=None)
    config = Path("mine.toml")
    assert read_config(config).beam == 3
    config.write_text(config.read_text().replace("beam = 3", "beam = 4"))
    assert learn("wednesday", "So Balam.", "So Balaam.", config=base, lm=None).rules == 3
    assert read_config(config).beam == 4


def test_a_recording_counts_once_and_its_last_version_holds():
    learn("monday", f"Ask Kiper. {LONG}", f"Ask Kuyper. {LONG}")
    files = {path: path.read_bytes() for path in Path().glob("mine.*")}
    again = learn("renamed", f"Ask Kiper. {LONG}", f"Ask Kuyper. {LONG}")
    assert (again.recordings, again.replaced, again.new_phrases) == (1, 1, [])
    assert {x.name for x in Path().glob("mine.*") if x.read_bytes() != files[x]} == {
        "mine.history.jsonl"
    }
    learn("monday", f"Ask Kiper. {LONG}", f"Ask Kuijper. {LONG}")
    table = read_table(TABLE)
    assert ([str(x) for x in table.rules], table.phrases) == (["kiper → Kuijper"], ("Kuijper",))
    learn("monday", f"Ask Kiper. {LONG}", f"Ask Kiper. {LONG}")
    assert written("Ask Kiper.") == "Ask Kiper."


def test_names_do_not_tell_recordings_apart():
    old = [Entry("talk", "talk", "audio:1", f"Kiper. {LONG}", f"Kuyper. {LONG}")]
    other = [Entry("talk", "talk", "audio:2", "Other speech.", "Other speech.")]
    assert merged(old, other).entries == old + other
    converted = [Entry("talk", "talk", "audio:3", f"Kuyper. {LONG}", f"Kuijper. {LONG}")]
    assert merged(old, converted).entries == [converted[0]._replace(recognised=old[0].recognised)]


def test_edits_stay(write):
    learn("monday", "Ask Kiper and Uncus now.", "Ask Kuyper and Uncas now.", lm=None)
    lines = [x for x in TABLE.read_text().split("\n") if "Uncas" not in x]
    lines.insert(lines.index("]"), '{ heard = "e mail", meant = "email" },  # house style')
    TABLE.write_text("\n".join(lines).replace('  "Kuyper",', '  "Kuyper",\n"Ann Lee",'))
    config = Path("mine.toml")
    config.write_text(f"lm_scale = 0.25\nbeam = 4\n{config.read_text().replace('beam = 6.0', '')}")
    edited = read_config(config)
    for day in ("tuesday", "wednesday"):
        learn(day, f"On {day} Uncus met Balam.", f"On {day} Uncas met Balaam.", lm=None)
    table = read_table(TABLE)
    assert list(map(str, table.rules)) == ["e mail → email", "kiper → Kuyper", "balam → Balaam"]
    assert table.phrases == ("Ann Lee", "Kuyper", "Balaam")
    assert "# house style" in TABLE.read_text()
    assert read_config(config) == edited


def test_what_a_release_learned_is_added_to():
    for name in ("corrections-1.toml", "discriminative-1.toml", "ngram-1.arpa", "text.txt"):
        shutil.copy(STORED / name, name)
    shutil.copy(STORED / "ngram-1.bin", "mine.references.bin")
    text = (STORED / "config-5-learned.toml").read_text()
    Path("mine.toml").write_text(f'{text}\n[[models]]\npath = "mine.references.bin"\n')
    for name, wrong, right in (("monday", "Kiper", "Kuyper"), ("tuesday", "Uncus", "Uncas")):
        learn(name, f"Ask {wrong} now.", f"Ask {right} now.", lm=None)
    config = read_config(Path("mine.toml"))
    names = ["ngram-1.arpa", "mine.earlier.bin", "mine.references.bin"]
    assert ([x.name for x in config.models], config.lm_scale) == (names, 0.5)
    assert config.models[1].read_bytes() == (STORED / "ngram-1.bin").read_bytes()
    assert set(read_table(STORED / "corrections-1.toml").rules) < set(read_table(TABLE).rules)
    assert config.discriminative
    assert written("Ask Kiper and Uncus.") == "Ask Kuyper and Uncas."


def test_the_stored_files_open():
    assert read_history(STORED / "history-1.jsonl")[0].corrected == "Ask Dr. Kuyper about Della."
    table = read_table(STORED / "corrections-2.toml")
    assert [(x.weight, x.language) for x in table.rules] == [(None, ""), (None, "en"), (2.5, "")]
    assert table.phrases == ("Kuyper", "Ann Lee")


@pytest.mark.parametrize("name", ["mine.toml", "mine.corrections.toml", "mine.history.jsonl"])
def test_a_damaged_file_is_named_and_nothing_is_replaced(name):
    learn("monday", "Ask Kiper now.", "Ask Kuyper now.")
    Path(name).write_text(Path(name).read_text() + "oops\n")
    files = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match=name):
        learn("tuesday", "Ask Uncus now.", "Ask Uncas now.")
    assert {path: path.read_bytes() for path in Path().iterdir()} == files


def test_the_subtitles_of_other_speech_teach_nothing(caplog):
    other = " ".join(f"Blorg{x}" for x in "abcdefghijklmnopqrstuvwxyzåäöü")
    assert learn("monday", LONG, other).recordings == 0
    assert "is it the same speech?" in caplog.text


def test_a_few_corrected_transcripts_steer_only_by_their_rare_words():
    learn("monday", "Ask Kiper now.", "Ask Kuyper now.")

    def gains(model):
        steering = Steering(load_mixture(Config(models=(model,))), [model])
        spellings = Spellings.of_words(["Kuyper ", "later "])
        scorer = steering.scorer(spellings, FOR_ATTENTION, {}, "en")
        return scorer.advance(scorer.start(), np.array([[0, 1]]))[0][0]

    rare, unseen = gains(model := Path("mine.references.bin"))
    assert rare > 1 and unseen >= 0 > gains(model.rename("text.bin"))[1]


def test_a_second_learner_waits_for_the_first():
    order = []

    def second():
        with locked(Path("mine.toml")):
            order.append("second")

    with locked(Path("mine.toml")):
        (thread := threading.Thread(target=second)).start()
        thread.join(0.05)
        order.append("first")
    thread.join()
    assert (order, list(Path().iterdir())) == (["first", "second"], [])


def test_the_summary_is_in_plain_words(rescore, write):
    cue = "1\n00:00:00,000 --> 00:00:02,000\n{}\n".format
    files = write("a.srt", cue("Ask Kiper about there plan.")), "--ref"
    files += (write("fixed/a.srt", cue("Ask Kuyper about their plan.")),)
    result = rescore("learn", *files, "--lm", LM, "-o", "mine.toml", "--report", "r.html")
    assert (
        "found 2 corrections in 1 recording\nfrom now on it writes: kiper → Kuyper" in result.output
    )
    assert "may be right elsewhere: there → their" in result.output
    out = rescore("run", "a.srt", "--config", "mine.toml", "--to", "srt", "-o", "out")
    assert Path("out/a.srt").read_text().strip() == cue("Ask Kuyper about there plan.").strip()
    assert "corrections: 1" in out.output


def test_subtitles_join_a_folder_and_replace_nothing(rescore, write):
    cue = "1\n00:00:00,000 --> 00:00:02,000\n{}\n".format
    write("out/monday.srt", "corrected")
    flags = "--lm", LM, "--to", "srt", "-o", "out"
    rescore("run", write("tuesday.srt", cue("A cat.")), *flags)
    error = rescore.fails("run", write("monday.srt", cue("A dog.")), *flags)
    assert "monday.srt: this exists already" in error
    files = {x.name: x.read_text().strip() for x in Path("out").iterdir()}
    assert files == {"monday.srt": "corrected", "tuesday.srt": cue("A cat.").strip()}


def test_a_set_phrase_is_not_rewritten_to_a_word():
    assert lessons(("It is the man he loves.", "It is the manhood.")).table().rules == []


def test_a_capital_that_opens_a_sentence_is_not_spread():
    assert lessons(("Dredding it, he left.", "Dreading it, he left.")).table().phrases == [
        "dreading"
    ]
    assert lessons(("Plan z is off.", "Plan Z is off.")).table().rules == []


@pytest.mark.parametrize("scale", [0, 0.5])
def test_a_rule_without_a_weight_always_applies(write, scale):
    rules = 'rules = [{ heard = "the cat", meant = "Mr Tibbles Jr", after = "sat" }]'
    rescorer = api.Rescorer.load(lm=LM, lm_scale=scale, corrections=write("t.toml", rules))
    results = rescorer.rescore([("So the cat sat.", 0), ("So the cat ran.", -30)])
    assert [x.text for x in results] == ["So Mr Tibbles Jr sat.", "So the cat ran."]


@pytest.mark.parametrize("seed", range(30))
def test_rewriting_a_lattice_rewrites_its_best_path_and_keeps_its_score(seed):
    chance = random.Random(seed)
    lattice = random_lattice(chance)
    if seed % 2:
        texts = [lattice.spell(path) for path in best_paths(lattice, 8)]
        lattice = from_nbest([Hypothesis(x, chance.random()) for x in texts])
    lattice = replace(lattice, weights=replace(lattice.weights, word_penalty=0.37))
    words, rules = best_words(lattice), {}
    for start in chance.choices(range(len(words)), k=3) if words else ():
        heard = " ".join(words[start : start + chance.randint(1, 3)])
        meant = " ".join(chance.choices("xyz", k=chance.randint(0, 4)))
        rules[heard] = rule_of({"heard": heard, "meant": meant})
    size, rewriter = len(lattice), Rewriter(rules.values())
    scored = Scored(lattice, np.arange(size), np.zeros((size, 1)), np.ones((size, 1), bool))
    new, new_scored = rewriter.lattices(lattice, scored)
    assert best_words(new) == rewriter.text(words)
    before, after = (x.scores()[best_path(x)].sum() for x in (lattice, new))
    assert after == pytest.approx(before)
    assert new.is_tree >= lattice.is_tree
    assert np.array_equal(new_scored.lattice.word, new.word)
