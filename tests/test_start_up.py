"""What a small job must not wait for."""

import importlib
import random
import subprocess
import sys

from rescore.lm.word_list import WordList
from rescore.utils import bundled, compiled

# Forked workers inherit the hook, so their imports fail too.
WITHOUT_TORCH = """
import shlex, sys

def refuse(event, arguments):
    if event == "import" and arguments[0] in ("torch", "matplotlib"):
        raise AssertionError(f"{arguments[0]} is imported")

sys.addaudithook(refuse)
from rescore.cli import main

for command in sys.argv[1:]:
    main(shlex.split(command), standalone_mode=False)
"""

LOOP = """
import sys
import numpy as np
from rescore.utils.compiled import compiled

@compiled
def doubled(values):
    twice = np.empty_like(values)
    for place in range(len(values)):
        twice[place] = 2 * values[place]
    return twice

print(doubled(np.arange(3)), len(doubled.stats.cache_hits), "numba.np.linalg" in sys.modules)
"""

CALLER = """
from parts import ADDED, scaled
from rescore.utils.compiled import in_place

@in_place
def loop(value):
    return scaled(value) + ADDED
"""

PARTS = """
from rescore.utils.compiled import inlined
from constants import ADDED

@inlined
def scaled(value):
    return {} * value
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_n_gram_commands_do_not_import_torch(write):
    write("text", "a b c\na c\nb c a\n" * 5)
    write("words.txt", "<eps> 0\na 1\nb 2\nc 3\n")
    write("lat", "".join(f"{key}\n0 1 1 9,1,\n0 1 2 9,2,\n1 2 3 9,1,\n2\n\n" for key in ("x", "y")))
    write("ref", "x a c\ny b c\n")
    lattices = "lat --words words.txt --old-lm lm.bin --lm lm.bin --ref ref"
    done = python(
        *("-c", WITHOUT_TORCH, "train ngram text --order 3 -o lm.bin", "ppl text --lm lm.bin"),
        *(f"run {lattices} --to kaldi -o out --jobs 2", f"tune {lattices} -o best.toml"),
        "sample --lm lm.bin --count 1",
    )
    assert done.returncode == 0, done.stderr


def test_a_network_does_import_torch(write):
    """So the test above can fail."""
    done = python("-c", WITHOUT_TORCH, f"ppl {write('text', 'a')} --config '{bundled.PAIR}'")
    assert "torch is imported" in done.stderr


def test_a_stored_loop_runs_without_setting_up_the_compiler(write):
    script = write("loop.py", LOOP)
    assert [python(script).stdout for _ in range(2)] == ["[0 2 4] 0 True\n", "[0 2 4] 1 False\n"]


def test_a_stored_loop_is_compiled_again_when_another_file_changes(write, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write("caller.py", CALLER)

    def run(factor, added):
        write("parts.py", PARTS.format(factor))
        write("constants.py", f"ADDED = {added}")
        importlib.invalidate_caches()
        compiled._file_digest.cache_clear()
        loop = importlib.import_module("caller").loop
        result = loop(10), len(loop.stats.cache_hits)
        for name in "caller", "parts", "constants":
            del sys.modules[name]
        return result

    assert [run(2, 1), run(2, 1), run(3, 1), run(3, 2)] == [(21, 0), (21, 1), (31, 0), (32, 0)]


def test_a_word_list_finds_what_a_dict_does():
    """Its hash reads only the ends of a word, and it turns to a dict after many look-ups."""
    generator = random.Random(0)

    def word():
        letters = "".join(generator.choices("abé\0", k=generator.randrange(6)))
        return generator.choice([letters, f"beginning{letters}the ending"])

    for size in 1, 10, 3000:
        words = [word() for _ in range(size)]
        listed, numbers = WordList.of(words), {x: at for at, x in enumerate(words)}
        for each in ["\ud800", "a\nb", words[0], *(word() for _ in range(1000))]:
            assert listed.find(each) == numbers.get(each)
        assert listed.words == words


def test_a_word_that_is_not_utf8_is_never_found():
    listed = WordList(b"the\ncaf\xe9")
    assert [listed.find("caf\ufffd") for _ in range(3)] == [None] * 3
