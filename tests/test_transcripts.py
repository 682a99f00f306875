"""What is read as a transcript, and what is not."""

import pytest


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,text\nu1,good day\nu2,so long\n", "CSV"),
        ('"u1";"good day"\n"u2";"so long"\n', "CSV"),
        ("u1|Good day|good day\n", "CSV"),
        ("u1, good day\nu2, so long\n", "CSV"),
        ("utt_id\tpath\ttext\nu1\ta.wav\tgood day\n", "a table"),
        ("VERSION=1.0\nN=2 L=1\n", "SLF"),
    ],
)
def test_other_content_is_not_taken_for_ids_and_words(rescore, write, text, cause):
    assert cause in rescore.fails("wer", write("ref", "u1 good day\n"), write("hyp", text))


def test_ids_that_could_be_words_get_a_warning(rescore, write):
    text = write("ref", "alice good day\nbob so long\n")
    assert "taken as its id: 'alice', 'bob'" in rescore("wer", text, text).stderr
    text = write("ref", "a good day\nb so long, a friend\n")
    assert not rescore("wer", text, text).stderr
