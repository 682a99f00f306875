"""What an SLF file leaves out, or holds in vain. Each gives a doubt to tell the user."""

import re

from rescore.formats.kaldi.arcs import KALDI_WEIGHTS
from rescore.formats.slf.header import Header
from rescore.lattice.lattice import Lattice

_FROM_KALDI = re.compile(rb"\tv=0\.000000\ta=")  # as utils/convert_slf.pl writes a link
_EXTRA_SCORE = re.compile(rb"\sx[1-9]=")
_UNSCALED = 20  # acoustic scores that so outweigh the LM's want a scale


def with_scale(lattice: Lattice, text: bytes, header: Header) -> tuple[Lattice, str | None]:
    if "lmscale" in header.fields or not lattice.lm.any():
        return lattice, None
    if _FROM_KALDI.search(text):
        lattice = lattice.reweighted(lm_scale=KALDI_WEIGHTS.lm_scale)
    elif abs(lattice.first_pass).sum() < _UNSCALED * abs(lattice.lm).sum():
        return lattice, None
    return lattice, (
        f"the header has no lmscale, so it is taken as {lattice.weights.lm_scale:g}; "
        "--first-pass-scale and --lm-scale set another"
    )


def lost_fields(text: bytes, header: Header) -> str | None:
    if not text.endswith(b"\n"):
        before, last = (b"\n" + text).rsplit(b"\n", 2)[-2:]
        if 0 < last.count(b"=") < before.count(b"=") and last[:2] == before[:2]:
            return (
                "the last line has no end, and fewer fields than the one before; is the file cut?"
            )
    if any(re.fullmatch("x[1-9]scale", name) for name in header.fields) and _EXTRA_SCORE.search(
        text
    ):
        return "SRILM's extra scores, x1= to x9=, are left out"
    return None
