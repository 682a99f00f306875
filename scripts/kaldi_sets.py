"""Make two sets of real Kaldi lattices with Kaldi's own programs, which must be on the PATH.

    python -m scripts.kaldi_sets decoded DATA WORK
    python -m scripts.kaldi_sets converted DATA WORK

Each set is a recipe directory: `lang`, `data`, `decode` and, for the decoded set, `final.mdl`.
"""

import gzip
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import click
import pocketsphinx
import soundfile

from scripts.kaldi_tools import G_FST, RESCORE, quoted, read_table, shell, write_lines

JOBS = 2
TRAINING_ROUNDS = 8


def write_table(path: Path, symbols: Sequence[str]) -> None:
    write_lines(path, (f"{symbol} {number}" for number, symbol in enumerate(symbols)))


def make_const_arpa(work: Path, arpa: str, carpa: str) -> None:
    """Every word of the ARPA file must be in the set's symbol table."""
    ids = read_table(work / "lang/words.txt")
    ids["<unk>"] = ids["<UNK>"]
    with (work / arpa).open() as spelled, (work / "numbered.arpa").open("w") as numbered:
        for line in spelled:
            fields = line.rstrip("\n").split("\t")
            if len(fields) > 1:
                fields[1] = " ".join([ids[word] for word in fields[1].split()])
            numbered.write("\t".join(fields) + "\n")
    symbols = f"--bos-symbol={ids['<s>']} --eos-symbol={ids['</s>']} --unk-symbol={ids['<UNK>']}"
    shell(f"arpa-to-const-arpa {symbols} numbered.arpa {carpa}; rm numbered.arpa", work)


def make_lang(work: Path, words: set[str], spoken: set[str], books: Sequence[Path]) -> None:
    """The symbol table of `words`, and a pruned trigram of the books over those in `spoken`."""
    write_table(work / "lang/words.txt", ["<eps>", "<UNK>", *sorted(words), "#0", "<s>", "</s>"])
    write_lines(work / "vocabulary.txt", sorted(spoken))
    shell(
        f"""{RESCORE} train ngram {quoted(books)} --vocab vocabulary.txt \
            --order 3 --prune 0,2,3 -o old.arpa
        sed 's/<unk>/<UNK>/g' old.arpa |
            arpa2fst --disambig-symbol=#0 --read-symbol-table=lang/words.txt - lang/G.fst""",
        work,
    )
    make_const_arpa(work, "old.arpa", "old.carpa")


def words_of(books: Sequence[Path]) -> set[str]:
    return {word for book in books for word in gzip.decompress(book.read_bytes()).decode().split()}


def make_converted(
    work: Path, lattices: Sequence[Path], references: Path, books: Sequence[Path]
) -> None:
    """PocketSphinx's lattices in Kaldi's format, with the trigram added by lattice-lmrescore.

    They are pruned first, widely, because that program never finishes determinising some of them.
    """
    (work / "decode").mkdir(parents=True)
    shell(
        f"{RESCORE} convert {quoted(lattices)} --to kaldi -o /dev/null --write-words heard.txt",
        work,
    )
    words = {word.upper() for word in read_table(work / "heard.txt") if word != "<eps>"} | words_of(
        books
    )
    make_lang(work, words, words, books)
    size = -(-len(lattices) // JOBS)
    for job in range(JOBS):
        files = quoted(lattices[job * size : (job + 1) * size])
        shell(
            f"""{RESCORE} convert {files} --words lang/words.txt --to kaldi |
            lattice-determinize-pruned --acoustic-scale=0.1 --beam=20 \
                --max-mem=20000000 ark:- ark:- |
            lattice-lmrescore --lm-scale=1 ark:- {G_FST} ark:- |
            gzip > decode/lat.{job + 1}.gz""",
            work,
        )
    write_lines(work / "decode/num_jobs", [JOBS])
    said = read_table(references)
    keys = sorted(path.name.split(".")[0] for path in lattices)
    write_lines(work / "data/text", (f"{key} {said[key]}" for key in keys))
    write_lines(work / "data/utt2spk", (f"{key} {key.rpartition('-')[0]}" for key in keys))


def make_decoded(work: Path, audio: Path, books: Sequence[Path], most: int | None = None) -> None:
    """A monophone system, trained and run on the same audio. Its accuracy means nothing.

    With `most`, it takes that many of the shortest utterances.
    """
    by_length = sorted(read_table(audio / "ref.txt").items(), key=lambda item: len(item[1]))
    said = dict(sorted(by_length[:most]))
    lexicon = pronunciations({word for text in said.values() for word in text.split()})
    make_data(work, audio, said)
    make_lang(work, set(lexicon) | words_of(books), set(lexicon), books)
    make_lexicon(work, {**lexicon, "<UNK>": ["SPN"]})
    ids = read_table(work / "lang/words.txt")
    numbered = {
        key: [ids[word if word in lexicon else "<UNK>"] for word in text.split()]
        for key, text in said.items()
    }
    write_lines(work / "text.int", (" ".join([key, *words]) for key, words in numbered.items()))
    shell(TRAIN_AND_DECODE, work)


def pronunciations(words: set[str]) -> dict[str, list[str]]:
    dictionary = Path(pocketsphinx.get_model_path("en-us/cmudict-en-us.dict"))
    entries = (line.upper().split() for line in dictionary.read_text().splitlines())
    return {word: phones for word, *phones in entries if word in words}


def make_data(work: Path, audio: Path, said: dict[str, str]) -> None:
    """`segments` lays each chapter's utterances end to end."""
    (work / "wav").mkdir(parents=True)
    segments, clock = [], defaultdict(float)
    for key in said:
        samples, rate = soundfile.read(audio / f"{key}.flac", dtype="int16")
        soundfile.write(work / f"wav/{key}.wav", samples, rate)
        chapter = key.rpartition("-")[0]
        start, clock[chapter] = clock[chapter], round(clock[chapter] + len(samples) / rate, 2)
        segments.append(f"{key} {chapter} {start} {clock[chapter]}")
    write_lines(work / "wav/list.scp", (f"{key} wav/{key}.wav" for key in said))
    write_lines(work / "data/text", (f"{key} {text}" for key, text in said.items()))
    write_lines(work / "data/segments", segments)
    write_lines(work / "data/utt2spk", (" ".join(line.split()[:2]) for line in segments))


def make_lexicon(work: Path, lexicon: dict[str, list[str]]) -> None:
    """Silence may follow any word. Each word ends in a symbol that tells it from its homophones."""
    phones = ["SIL", *sorted({phone for each in lexicon.values() for phone in each})]
    homophones: Counter[tuple[str, ...]] = Counter()
    arcs, states = ["0 1 <eps> <eps> 0.69", "0 1 SIL <eps> 0.69", "1 1 #0 #0"], itertools.count(2)
    for word, sounds in lexicon.items():
        homophones[tuple(sounds)] += 1
        path = [1, *(next(states) for _ in sounds), 0]
        for place, sound in enumerate([*sounds, f"#{homophones[tuple(sounds)]}"]):
            arcs.append(f"{path[place]} {path[place + 1]} {sound} {'<eps>' if place else word}")
    markers = [f"#{number}" for number in range(max(homophones.values()) + 1)]
    write_lines(work / "lexicon.txt", [*arcs, "1"])
    write_table(work / "lang/phones.txt", ["<eps>", *phones, *markers])
    write_lines(work / "disambig.int", range(len(phones) + 1, len(phones) + len(markers) + 1))

    ids, phone_ids = read_table(work / "lang/words.txt"), read_table(work / "lang/phones.txt")
    entries = {**lexicon, "<eps>": ["SIL"]}.items()
    write_lines(
        work / "lang/align_lexicon.int",
        (" ".join([ids[word], ids[word], *map(phone_ids.get, sounds)]) for word, sounds in entries),
    )
    emitting = (
        f"<State> {n} <PdfClass> {n} <Transition> {n} 0.75 <Transition> {n + 1} 0.25 </State>"
        for n in range(3)
    )
    write_lines(
        work / "lang/topo",
        [
            "<Topology> <TopologyEntry> <ForPhones>",
            *range(1, len(phones) + 1),
            "</ForPhones>",
            *emitting,
            "<State> 3 </State> </TopologyEntry> </Topology>",
        ],
    )


TRAIN_AND_DECODE = f"""
compute-mfcc-feats --dither=0 --use-energy=false scp:wav/list.scp ark:mfcc.ark
compute-cmvn-stats ark:mfcc.ark ark:cmvn.ark
apply-cmvn ark:cmvn.ark ark:mfcc.ark ark:- | add-deltas ark:- ark,scp:feats.ark,feats.scp
fstcompile --isymbols=lang/phones.txt --osymbols=lang/words.txt lexicon.txt |
    fstarcsort --sort_type=olabel > lang/L_disambig.fst

gmm-init-mono --train-feats=ark:feats.ark lang/topo 39 final.mdl tree
compile-train-graphs --read-disambig-syms=disambig.int tree final.mdl lang/L_disambig.fst \\
    ark:text.int ark:graphs.ark
align-equal-compiled ark:graphs.ark ark:feats.ark ark:ali.ark
for round in $(seq {TRAINING_ROUNDS}); do
    gmm-acc-stats-ali final.mdl ark:feats.ark ark:ali.ark stats.acc
    gmm-est --min-gaussian-occupancy=3 --mix-up=$((100 + 25 * round)) final.mdl stats.acc final.mdl
    gmm-align-compiled --acoustic-scale=0.1 --self-loop-scale=0.1 --beam=10 --retry-beam=40 \\
        final.mdl ark:graphs.ark ark:feats.ark ark:ali.ark
done

fsttablecompose lang/L_disambig.fst lang/G.fst | fstdeterminizestar --use-log=true |
    fstminimizeencoded | fstcomposecontext --context-size=1 --central-position=0 \\
    --read-disambig-syms=disambig.int ilabels | fstarcsort > CLG.fst
make-h-transducer --disambig-syms-out=disambig_tid.int ilabels tree final.mdl |
    fsttablecompose - CLG.fst | fstdeterminizestar --use-log=true | fstrmsymbols disambig_tid.int |
    fstrmepslocal | fstminimizeencoded |
    add-self-loops --self-loop-scale=0.1 --reorder=true final.mdl > HCLG.fst

mkdir decode
echo {JOBS} > decode/num_jobs
for job in $(seq {JOBS}); do
    gmm-latgen-faster --acoustic-scale=0.0833 --beam=13 --max-active=1500 --lattice-beam=4 \\
        --allow-partial=true final.mdl HCLG.fst \\
        "scp:awk 'NR % {JOBS} == $job - 1' feats.scp|" "ark:|gzip > decode/lat.$job.gz"
done
"""


@click.command()
@click.argument("kind", type=click.Choice(["decoded", "converted"]))
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(path_type=Path))
@click.option("--split", type=click.Choice(["dev", "test"]), default="test")
def main(kind: str, data: Path, work: Path, split: str) -> None:
    books = sorted(data.glob("books/part[123]-*"))
    if kind == "decoded":
        make_decoded(work, data / "audio", books)
    else:
        lattices = sorted(data.glob(f"pocketsphinx/{split}/*"))
        make_converted(work, lattices, data / f"pocketsphinx/{split}.ref.txt", books)


if __name__ == "__main__":
    main()
