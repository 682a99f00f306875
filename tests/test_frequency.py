import pytest
import wordfreq

from rescore.text.frequency import frequencies, language_of, zipf


@pytest.mark.parametrize(
    ("word", "language"), [("The", "en"), ("don’t", "en"), ("qzxv", "en"), ("Città", "it")]
)
def test_frequencies_are_those_of_wordfreq(word, language):
    assert zipf(word, language) == pytest.approx(wordfreq.zipf_frequency(word, language), abs=0.01)


def test_a_language_without_a_table_has_no_words():
    assert not frequencies("xx")


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Wir schneiden das Brot", "de"),
        ("por favor marque el número", "es"),
        ("мы идём домой", "ru"),
        ("call Maria", "en"),
        ("", "en"),
    ],
)
def test_the_language_of_some_words(text, language):
    assert language_of(text.split()) == language
