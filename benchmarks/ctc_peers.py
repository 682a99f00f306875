"""python ctc_peers.py PEER MODEL TOKENS WARM_UP FOLDER WEIGHTS...

Decodes a folder of emissions with pyctcdecode or flashlight, once for each WEIGHTS, and prints a
line of JSON: the CPU seconds without loading, and the transcripts. It needs NumPy 1 and nothing of
`rescore`, so it runs in an environment of its own: `pip install pyctcdecode flashlight-text kenlm`.

WARM_UP is another folder, which is decoded first and not timed.
WEIGHTS are `alpha,beta,unk_score_offset,beam_width` or `lm_weight,word_score,threshold,beam_size`.
"""

import json
import mmap
import sys
import time
from pathlib import Path

import numpy as np

BLANK, DELIMITER = "<pad>", "|"


def pyctcdecode(model, words, tokens):
    from pyctcdecode import build_ctcdecoder

    decoder = build_ctcdecoder(tokens, model, words)

    def weighted(alpha, beta, offset, width):
        decoder.reset_params(alpha=alpha, beta=beta, unk_score_offset=offset)
        return lambda matrix: decoder.decode(matrix, beam_width=int(width))

    return weighted


def flashlight(model, words, tokens):
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    columns = {token: column for column, token in enumerate(tokens)}
    words = [*(word for word in words if set(word) <= columns.keys()), "<unk>"]
    lm, trie = KenLM(model, Dictionary(words)), fl.Trie(len(tokens), columns[DELIMITER])
    for number, word in enumerate(words[:-1]):
        spelling = [columns[letter] for letter in word + DELIMITER]
        trie.insert(spelling, number, lm.score(lm.start(True), number)[1])
    trie.smear(fl.SmearingMode.MAX)
    # It gives a word only after its delimiter, so a last frame holds one.
    ending = np.where(np.arange(len(tokens)) == columns[DELIMITER], 0, -100).astype(np.float32)

    def weighted(lm_weight, word_score, threshold, size):
        scores = lm_weight, word_score, -np.inf, 0.0
        options = fl.LexiconDecoderOptions(
            int(size), len(tokens), threshold, *scores, True, fl.CriterionType.CTC
        )
        special = columns[DELIMITER], columns[BLANK], len(words) - 1
        decoder = fl.LexiconDecoder(options, trie, lm, *special, [], False)

        def decode(matrix):
            matrix = np.vstack([matrix, ending])
            best = max(decoder.decode(matrix.ctypes.data, *matrix.shape), key=lambda x: x.score)
            return " ".join(words[number] for number in best.words if number >= 0)

        return decode

    return weighted


def words_of(model):
    """The spellings end a KenLM binary, and `<unk>` is the first."""
    with Path(model).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        if (start := data.rfind(b"<unk>\0")) < 0:
            sys.exit(f"{model} is no KenLM binary")
        words = data[start:].decode().split("\0")
    return [word for word in words if word and not word.startswith("<")]


def main(peer, model, vocabulary, warm_up, folder, *settings):
    columns = json.loads(Path(vocabulary).read_text())
    load = {"pyctcdecode": pyctcdecode, "flashlight": flashlight}[peer]
    weighted = load(model, words_of(model), sorted(columns, key=columns.get))
    others, matrices = (
        {path.stem: np.load(path).astype(np.float32) for path in Path(each).glob("*.npy")}
        for each in (warm_up, folder)
    )
    for weights in settings:
        decode = weighted(*map(float, weights.split(",")))
        for matrix in others.values():
            decode(matrix)
        began = time.process_time()
        texts = {key: decode(matrix) for key, matrix in matrices.items()}
        print(json.dumps({"seconds": time.process_time() - began, "texts": texts}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
