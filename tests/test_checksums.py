import random
from pathlib import Path

import pytest

from rescore.lm import loading
from rescore.lm.loading import load_model
from rescore.utils.errors import InputError

STORED = Path(__file__).resolve().parent / "stored"
MODELS = ["ngram-crc.bin", "network-crc.rnn", "interpolated-crc.counts"]


def flipped(content, bit):
    return content[: bit // 8] + bytes([content[bit // 8] ^ 1 << bit % 8]) + content[bit // 8 + 1 :]


@pytest.mark.parametrize("name", MODELS)
def test_a_flipped_bit_is_refused(rescore, write, name):
    assert rescore.json("info", STORED / name)["checksum"] == "verified"
    content = (STORED / name).read_bytes()
    # A flip in the checksum's own name or digits may only hide it.
    first = content.find(b"crc32") + 19 if b"crc32" in content else 0
    for bit in random.Random(0).sample(range(8 * first, 8 * len(content)), 100):
        with pytest.raises(InputError):
            load_model(write(f"{bit}", flipped(content, bit)))
    assert "checksum" in rescore.fails(
        "info", write("last", flipped(content, 8 * len(content) - 9))
    )


def test_new_models_have_one_and_old_ones_do_not(rescore, toy):
    for name in ("lm.bin", "lm.rnn"):
        assert rescore.json("info", toy / name)["checksum"] == "verified"
    for name in ("ngram-1.bin", "network-1.rnn", "classes-1.counts"):
        assert "checksum" not in rescore.json("info", STORED / name)


def test_a_large_binary_is_verified_by_info_alone(rescore, write, monkeypatch):
    monkeypatch.setattr(loading, "_LARGEST_VERIFIED", 100)
    content = (STORED / "ngram-crc.bin").read_bytes()
    path = write("lm.bin", flipped(content, 4 * len(content)))
    assert load_model(path).knows("cat")
    assert "checksum" in rescore.fails("info", path)
