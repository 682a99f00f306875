"""What each token of a recogniser spells, the files that list tokens, and padded matrices."""

import io
import json
import random
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from rescore import Emissions, InputError, Rescorer
from rescore.formats.ctc.tokens import read_tokens
from rescore.formats.vocabulary import Vocabulary
from rescore.lattice.paths import best_words
from tests.toys import LETTERS, spoken

WORDS = "the then other boat boats late café naïve Привет мир 你好 世界 🙂 it's x_y #1 a|b".split()  # noqa: SIM905


def sentences(seed, count, words=WORDS):
    rng = random.Random(seed)
    return [" ".join(rng.choices(words, k=rng.randint(1, 6))) for _ in range(count)]


def matrix_of(columns, size, blank):
    """Logits whose best tokens are these columns, each with a blank after it."""
    return 20 * np.eye(size, dtype=np.float32)[[x for each in columns for x in (each, blank)]]


def greedy(matrix, tokens, **options):
    return " ".join(best_words(Emissions(matrix, tokens, **options).frames.greedy()))


def text_of(columns, tokens, size):
    """With the blank as one more column."""
    return greedy(matrix_of(columns, size + 1, size), tokens)


def trained_pieces(texts, **options):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=(model := io.BytesIO()),
        **{"vocab_size": 330, "hard_vocab_limit": False, "minloglevel": 2} | options,
    )
    return model.getvalue(), sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize(
    ("model", "splitter", "decoder", "trainer", "options"),
    [
        ("BPE", "ByteLevel", "ByteLevel", "BpeTrainer", {"vocab_size": 70}),
        ("BPE", "Metaspace", "Metaspace", "BpeTrainer", {"vocab_size": 60}),
        ("Unigram", "Metaspace", "Metaspace", "UnigramTrainer", {"vocab_size": 50}),
        ("WordPiece", "WhitespaceSplit", "WordPiece", "WordPieceTrainer", {"vocab_size": 80}),
        (
            "BPE",
            "WhitespaceSplit",
            "BPEDecoder",
            "BpeTrainer",
            {"vocab_size": 70, "end_of_word_suffix": "</w>"},
        ),
    ],
)
def test_tokens_spell_what_tokenizers_decodes(write, model, splitter, decoder, trainer, options):
    tokenizer = Tokenizer(getattr(models, model)())
    tokenizer.pre_tokenizer = getattr(pre_tokenizers, splitter)()
    tokenizer.decoder = getattr(decoders, decoder)()
    trainer = getattr(trainers, trainer)(show_progress=False, **options)
    tokenizer.train_from_iterator(sentences(0, 100), trainer)
    whole, bare = write("tokenizer.json", tokenizer.to_str()), tokenizer.get_vocab()
    for text in sentences(1, 20):
        ids = tokenizer.encode(text).ids
        assert tokenizer.decode(ids).strip() == text
        for tokens in (tokenizer, whole, bare):
            assert text_of(ids, tokens, len(bare)) == text


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bpe.model", {"model_type": "bpe", "byte_fallback": True}),
        ("train.bpemodel", {"model_type": "unigram", "byte_fallback": True}),
        ("char.model", {"model_type": "char"}),
        ("suffix.model", {"model_type": "bpe", "treat_whitespace_as_suffix": True}),
    ],
)
def test_tokens_spell_what_sentencepiece_decodes(write, name, options):
    stored, model = trained_pieces(sentences(0, 100), character_coverage=1.0, **options)
    unseen = ["Ωμέγα", "zürich"] * options.get("byte_fallback", False)
    for text in sentences(1, 20, WORDS + unseen):
        ids = model.encode(text)
        assert model.decode(ids).strip() == text
        for tokens in (model, write(name, stored)):
            assert text_of(ids, tokens, len(model)) == text


def test_icefalls_bytes_spell_their_characters():
    skipped = {0x132, 0x133, 0x13F, 0x140, 0x149, 0x17F}
    letters = iter(chr(x) for x in range(0x100, 0x1A7) if x not in skipped)
    table = [chr(byte) if 32 <= byte < 127 else next(letters) for byte in range(256)]

    def encoded(text):
        return "".join(table[byte] for byte in text.encode())

    _, model = trained_pieces(map(encoded, sentences(0, 100)), model_type="bpe", vocab_size=70)
    for text in sentences(1, 20):
        assert text_of(model.encode(encoded(text)), model, len(model)) == text


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        ("_the _la te _ s", "the late s"),
        ("the_ la te_ s", "the late s"),
        ("the la@@ te s", "the late s"),
        ("the_EOW la te_EOW s", "the late s"),
        ("a b _ c", "ab c"),
        ("a _ b | c", "a_b c"),
        ("Ġ u r | ġ", "Ġur ġ"),
        ("▁ūš ana ▁žā vē", "ūšana žāvē"),
        ("▁a <0x20> <0x41> ▁<unk> <0xFF>", "a A \ufffd"),
        ("<|en|> Ġa | b ĠĊ c ## @@", "a|b c##@@"),
        ("好 _ 的", "好 _ 的"),
    ],
)
def test_marks_are_told_from_text(tokens, text):
    names = tokens.split()
    assert text_of(range(len(names)), names, len(names)) == text


def test_a_decoder_that_gives_only_its_type(write):
    tokenizer = {"decoder": {"type": "ByteLevel"}, "model": {"vocab": {"Ã": 0, "¼": 1, "Ġ": 2}}}
    assert text_of([0, 1, 2, 0, 1], write("tokenizer.json", json.dumps(tokenizer)), 3) == "ü ü"


def test_a_blank_named_like_a_mark_marks_nothing():
    assert greedy(matrix_of([1, 2], 3, 0), ["_", "aa", "ch"], blank="_") == "aa ch"


def test_fairseqs_dictionary(write):
    for name, content in (
        ("letters.txt", "| 900\nb 80\na 80\n"),
        ("letters.txt", "| 1\nb 1\na 1\n"),
        ("dict.ltr.txt", "| 0\nb 90\na 8 #fairseq:overwrite\n"),
    ):
        assert greedy(matrix_of([6, 5, 4, 3, 6], 7, 0), write(name, content)) == "ab a"
    with pytest.raises(InputError, match="a fairseq dictionary stands for"):
        Emissions(matrix_of([1], 4, 0), "dict.ltr.txt")


def test_a_saved_tokenizer_tells_its_language_delimiter_and_blank(write):
    languages = {"deu": {"<pad>": 0, "|": 1, "k": 2}, "eng": {"-": 0, "/": 1, "c": 2}}
    settings = {"target_lang": "eng", "word_delimiter_token": "/", "pad_token": {"content": "-"}}
    settings["added_tokens_decoder"] = {"0": {"content": "-"}, "3": {"content": "<unk>"}}
    write("tokenizer_config.json", json.dumps(settings))
    tokens = write("vocab.json", json.dumps(languages))
    assert greedy(matrix_of([2, 2, 1, 3, 2], 4, 0), tokens) == "cc c"


def test_wenets_model_is_numbered_by_its_units(write):
    stored, model = trained_pieces(sentences(0, 100), model_type="bpe", vocab_size=60)
    units = ["<blank>", "<unk>", *sorted(Vocabulary.of(model).names[3:]), "<sos/eos>"]
    columns = [units.index(piece) for piece in model.encode("the other boat", out_type=str)]
    matrix, path = matrix_of(columns, len(units), 0), write("train.bpemodel", stored)
    with pytest.raises(InputError, match=r"give their units\.txt"):
        Emissions(matrix, path)
    write("units.txt", "".join(f"{unit} {at}\n" for at, unit in enumerate(units)))
    assert greedy(matrix, path) == "the other boat"


def test_files_of_tokens(write):
    for name, content in {
        "tokens.txt": "\ufeff<blk> 0\r\na\t2\r\n  1\r\n\r\n",
        "labels.txt": "<blk>\n \na\n",
        "model.vocab": "<blk>\t0\n|\t-1\na\t-2.5\n",
        "vocab.json": '{"eng": {"a": 2, " ": 1, "<blk>": 0}}',
        "tokenizer.json": '{"model": {"vocab": {"<blk>": 0, " ": 1}}, '
        '"added_tokens": [{"id": 2, "content": "a"}]}',
        "list.json": '["<blk>", " ", "a"]',
    }.items():
        assert "".join(read_tokens(write(name, content)).names).replace("|", " ") == "<blk> a"
    write("added_tokens.json", '{"<s>": 3}')
    assert read_tokens(Path("vocab.json")).names[3] == "<s>"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the cat"]), model_prefix="sp", model_type="char", minloglevel=2
    )
    assert read_tokens(Path("sp.model")).names == read_tokens(Path("sp.vocab")).names
    for name, content, cause in (
        ("gap.txt", "a 0\nb 2", "no token has column 1"),
        ("twice.txt", "a 0\nb 0", "both have column 0"),
        ("bad.txt", "a 0\nb c", "bad.txt:2: expected a token and its column"),
        ("mms.json", '{"eng": {}, "deu": {}}', "one language"),
        ("text.model", "a 0", "no SentencePiece model"),
    ):
        with pytest.raises(InputError) as error:
            read_tokens(write(name, content))
        assert cause in str(error.value)


@pytest.mark.parametrize("value", [-100, 0, 1, -1e4, -np.inf, np.nan])
def test_padding_is_not_speech(value):
    logits = spoken("the cat")
    padding = np.full((90, len(LETTERS)), value, np.float32)
    for scores in (logits, np.exp(logits) / np.exp(logits).sum(1, keepdims=True)):
        expected = Emissions(scores, LETTERS).frames
        arrangements = [(scores, padding), (padding, scores[:5], padding, scores[5:])]
        for parts in arrangements[:1] if np.isnan(value) else arrangements:
            frames = Emissions(np.vstack(parts), LETTERS).frames
            assert (frames.token.tolist(), frames.logp.tolist()) == (
                expected.token.tolist(),
                expected.logp.tolist(),
            )
    if np.isfinite(value):
        assert greedy(padding, LETTERS) == ""


def test_a_space_in_a_name_is_no_part_of_an_id(rescore, write):
    np.save("my talk.npy", spoken("cat"))
    np.savez("both.npz", **{"your talk": spoken("dog")})
    tokens = write("vocab.json", json.dumps(LETTERS))
    output = rescore("convert", "my talk.npy", "both.npz", "--tokens", tokens).stdout
    assert output == "my_talk cat\nyour_talk dog\n"


@pytest.mark.parametrize("copied", ["-inf", "-99", "0"])
def test_an_end_copied_from_the_start_of_an_arpa_file_gives_way(rescore, write, copied):
    lines = ["-1 <unk>", f"{copied} <s>", f"{copied} </s>", "-0.5 </s>", "-1.5 cat"]
    model = write("lm.arpa", "\n".join(["\\data\\", "ngram 1=5", "\\1-grams:", *lines, "\\end\\"]))
    summary = rescore.json("ppl", write("text.txt", "cat\n"), "--lm", model)
    assert summary["perplexity"] == pytest.approx(10)


@pytest.mark.parametrize(
    ("tokens", "text"),
    [("我 去 ok 看", "我去 ok 看"), ("我 去 o@@ k 看", "我去 ok 看"), ("我 去 | 看", "我去 看")],
)
def test_only_a_delimiter_puts_spaces_between_chinese_characters(rescore, write, toy, tokens, text):
    names = ["<blank>", *tokens.split()]
    np.save("u.npy", matrix_of(range(1, len(names)), len(names), 0))
    inputs = "u.npy", "--tokens", write("units.txt", "\n".join(names))
    assert rescore("convert", *inputs).stdout == f"u {text}\n"
    assert rescore("run", *inputs, "--lm", toy / "lm.bin").stdout == f"u {text}\n"


@pytest.mark.parametrize("marks", ["the c@@ ot at sat", "the</w> c ot</w> at</w> sat</w>"])
def test_the_search_knows_tokens_that_end_words(toy, marks):
    names = ["<blank>", *marks.split()]
    matrix = matrix_of([1, 2, 3, 5], len(names), 0)
    matrix[4, 4] = 19.9
    emissions = Emissions(matrix, names)
    assert greedy(matrix, names) == "the cot sat"
    assert Rescorer.load(lm=toy / "lm.bin").rescore(emissions)[0].text == "the cat sat"
