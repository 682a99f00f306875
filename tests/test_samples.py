"""The bundled model on the bundled samples."""

import pytest

from rescore.utils import bundled

REFERENCES, TRANSCRIPTS = bundled.SAMPLES / "ref.txt", bundled.SAMPLES / "first-pass.txt"


@pytest.fixture(scope="module")
def demo(rescore):
    return rescore.json("demo")


def test_the_demo_mends_the_lists(demo):
    assert (demo["utterances"], demo["words"], demo["first_pass"]["errors"]) == (309, 4233, 1110)
    assert demo["oracle"]["errors"] < demo["errors"] < 0.93 * 1110
    assert demo["paired"]["p_value"] < 0.001


def test_the_demo_mends_the_lattices_as_run_does(rescore, write, demo):
    rescore("run", bundled.SAMPLES / "slf", "-o", "out.txt")
    result = rescore.json("wer", REFERENCES, "out.txt", "--against", TRANSCRIPTS, "--only-present")
    assert result["utterances"] == 25
    assert result["errors"] == demo["lattices"]["errors"]
    assert result["against"]["errors"] == demo["lattices"]["first_pass"]["errors"]
    assert result["errors"] < 0.9 * result["against"]["errors"]


def test_a_lattice_gives_one_transcript_in_every_format(rescore, write):
    command = "run", bundled.SAMPLES / "slf/librivox-01.slf.gz"
    transcript = rescore(*command).stdout
    for form in ("slf", "jsonl", "ctm", "trn"):
        rescore(*command, "--to", form, "-o", f"out.{form}")
        assert rescore("convert", f"out.{form}").stdout == transcript


def test_the_bundle_stays_small():
    """`.ci/check-wheel` holds the wheel, which is compressed, under 80 MB."""
    assert sum(path.stat().st_size for path in bundled.MODELS.iterdir()) <= 85e6
