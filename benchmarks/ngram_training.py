"""`train ngram` against KenLM's `lmplz` and `build_binary`, which must be on the PATH."""

import tempfile
from pathlib import Path

import click

from benchmarks.measure import EXISTING, print_header, print_row, run
from scripts.kaldi_tools import RESCORE, quoted


@click.command()
@click.argument("texts", nargs=-1, required=True, type=EXISTING)
def main(texts: tuple[Path, ...]) -> None:
    lmplz = f"zcat -f {quoted(texts)} | grep . | lmplz -o 5 -S 1G -T . > peer.arpa"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        arpa, conversion = run(lmplz, folder), run("build_binary peer.arpa peer.bin", folder)
        peers = {
            "arpa": arpa,
            "bin": (arpa.seconds + conversion.seconds, max(arpa.gigabytes, conversion.gigabytes)),
        }
        print_header(["Output", "rescore, s", "GB", "KenLM, s", "GB", "Times as fast"])
        for suffix, peer in peers.items():
            ours = run(f"{RESCORE} train ngram {quoted(texts)} -o ours.{suffix}", folder)
            print_row(suffix, *ours, *peer, peer[0] / ours.seconds)


if __name__ == "__main__":
    main()
