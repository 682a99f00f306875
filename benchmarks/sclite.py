"""Errors and words by `sclite -D` and by `rescore wer`, on the pairs of SCTK's test suite."""

import logging
import re
import subprocess
from pathlib import Path

import click

import rescore
from benchmarks.measure import EXISTING, print_header, print_row

_PAIRS = {
    "csrnab.hyp": "csrnab.ref",
    "tests.hyp": "tests.ref",
    "lvc_hyp.ctm": "lvc_ref.stm",
    "lvc_hypc.ctm": "lvc_refe.stm",
    "lvc_hypm.ctm": "lvc_refm.stm",
    "lvc_hypr.ctm": "lvc_refr.stm",
    "stm2ctm_missing.hyp-missfile1.ctm": "stm2ctm_missing.ref.stm",
    "test.cantonese.ctm": "test.cantonese.stm",
    "test.turkish.hyp": "test.turkish.ref",
    "tima_hyp.ctm": "tima_ref.ctm",
}


def _sclite(ref: Path, hyp: Path) -> str:
    is_timed = hyp.suffix == ".ctm"
    kinds = (ref.suffix[1:], "ctm") if is_timed else ("trn", "trn")
    ids = [] if is_timed else ["-i", "wsj" if "csrnab" in ref.name else "spu_id"]
    flags = ["-r", ref, kinds[0], "-h", hyp, kinds[1], *ids, "-D", "-e", "utf-8"]
    table = subprocess.check_output(["sclite", *flags, "-o", "rsum", "stdout"], errors="replace")
    numbers = re.findall(r"\d+", re.findall(r"\| *Sum *\|.*", table)[0])
    return f"{numbers[6]} / {numbers[1]}"


@click.command(help=__doc__)
@click.argument("testdata", type=EXISTING)
def main(testdata: Path) -> None:
    logging.disable(logging.WARNING)
    print_header(["Hypotheses", "`sclite -D`", "`--normalizer sclite`", "Default"])
    for hyp, ref in _PAIRS.items():
        files = testdata / ref, testdata / hyp
        ours = (rescore.wer(*files, normalizer=name) for name in ("sclite", None))
        print_row(f"`{hyp}`", _sclite(*files), *(f"{x.errors} / {x.words}" for x in ours))


if __name__ == "__main__":
    main()
