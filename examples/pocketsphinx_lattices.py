"""python pocketsphinx_lattices.py FOLDER AUDIO... > first-pass.txt

Decodes 16 kHz mono audio, and writes a lattice for each file into FOLDER.
"""

import sys
from pathlib import Path

import soundfile
from pocketsphinx import Decoder

folder, *files = map(Path, sys.argv[1:])
folder.mkdir(parents=True, exist_ok=True)
decoder = Decoder(samprate=16_000)
for path in files:
    samples, rate = soundfile.read(path, dtype="int16")
    if rate != 16_000 or samples.ndim > 1:
        sys.exit(f"{path}: convert it to 16 kHz mono")
    decoder.start_utt()
    decoder.process_raw(samples.tobytes(), full_utt=True)
    decoder.end_utt()
    if not (best := decoder.hyp()):
        sys.exit(f"{path}: no speech was found")
    print(path.stem, best.hypstr)
    decoder.get_lattice().write_htk(str(folder / f"{path.stem}.slf"))
