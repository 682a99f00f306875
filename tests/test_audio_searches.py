"""The attention and transducer searches, on tiny random models and on toy decoders."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from rescore.decode.attention import AttentionSearch, Rules
from rescore.decode.beam import Limits, Prefix, TokenTexts, lattice_of, timed_words
from rescore.decode.phrases import PhraseScorer, PhraseTrie
from rescore.decode.scorer import ScorerSum
from rescore.decode.transducer import Transducer, greedy_path, token_frames, transducer_search
from rescore.decode.whisper import ROOT, TokenTree, Whisper
from rescore.lattice.nbest import totals
from rescore.lattice.paths import best_words

UNLIMITED = Limits(beams=10_000, candidates=10_000, margin=math.inf)
PIECES = [b" ka", b"fir", b" on", b""]  # the last is the end, or the blank
END = len(PIECES) - 1


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def listing(bonuses, texts):
    return PhraseScorer(PhraseTrie.of(bonuses), texts.spellings)


def text_of(prefix, texts):
    return b"".join(texts.written[each.token] for each in prefix.line()).decode().strip()


def tokens_of(prefix):
    return tuple(each.token for each in prefix.line()[:-1])


def rules_for(size, most_tokens, most_letters=math.inf):
    return Rules(size - 1, torch.zeros(size), torch.zeros(size), most_tokens, most_letters)


def tiny_whisper(seed):
    torch.manual_seed(seed)
    sizes = {
        f"{part}_{name}": size
        for part in ("encoder", "decoder")
        for name, size in {"layers": 2, "attention_heads": 2, "ffn_dim": 16}.items()
    }
    ids = dict.fromkeys(
        ["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], END
    )
    config = transformers.WhisperConfig(
        vocab_size=len(PIECES),
        d_model=8,
        num_mel_bins=4,
        max_source_positions=6,
        init_std=0.3,
        begin_suppress_tokens=None,
        **sizes,
        **ids,
    )
    return transformers.WhisperForConditionalGeneration(config).eval(), torch.randn(4, 12)


@pytest.mark.parametrize("seed", range(3))
def test_attention_search_is_exhaustive_search(seed):
    (model, features), texts = tiny_whisper(seed), TokenTexts(PIECES)
    expected = {}
    for tokens in (x for size in range(4) for x in itertools.product(range(END), repeat=size)):
        logits = model(features[None], decoder_input_ids=torch.tensor([[END, *tokens]])).logits[0]
        logp = logits.log_softmax(1)[range(len(tokens) + 1), [*tokens, END]].sum().item()
        words = b"".join(PIECES[token] for token in tokens).split()
        expected[tokens] = logp, 5.0 * words.count(b"kafir")

    network = Whisper(model, "fp32")
    tree = TokenTree(network, network.encode(features))
    arguments = rules_for(len(PIECES), 4), texts, listing({"Kafir": 5.0}, texts), UNLIMITED
    found = AttentionSearch(tree, tree.grow([ROOT], [END])[0], *arguments).run()
    assert tokens_of(found.finished[0]) == max(expected, key=lambda x: sum(expected[x]))
    assert len(found.finished) > 30
    for each in found.finished:
        assert (each.logp, each.bonus) == pytest.approx(expected[tokens_of(each)], abs=1e-4)


def tiny_transducer(seed, durations):
    torch.manual_seed(seed)
    encoder = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
        "num_mel_bins": 8,
        "subsampling_conv_channels": 2,
    }
    settings = {
        "encoder_config": encoder,
        "vocab_size": len(PIECES),
        "blank_token_id": END,
        "pad_token_id": END,
        "decoder_hidden_size": 8,
        "max_symbols_per_step": 2,
    }
    if durations:
        config = transformers.ParakeetTDTConfig(durations=durations, **settings)
        model = transformers.ParakeetForTDT(config)
    else:
        model = transformers.ParakeetForRNNT(transformers.ParakeetRNNTConfig(**settings))
    for weights in (*model.decoder.parameters(), *model.joint.parameters()):
        weights.normal_(std=0.6)
    return model.eval()


def alignments(model, frames, durations, frame=0, tokens=(), at_frame=0):
    """Every way to the end of the frames: its tokens, and its log-probability from here."""
    if frame >= len(frames):
        yield tokens, 0.0
        return
    logits = model.joint(model.decoder(torch.tensor([[END, *tokens]]))[0, -1], frames[frame])
    lasting = logits[len(PIECES) :].log_softmax(0).tolist() or [0.0]
    choices = enumerate(logits[: len(PIECES)].log_softmax(0).tolist())
    for (token, logp), (length, more) in itertools.product(
        choices, zip(durations or [0], lasting, strict=True)
    ):
        stays = token != END and length == 0 and at_frame == 0
        onward = frame + max(length, not stays), tokens + (token,) * (token != END), stays
        for whole, rest in alignments(model, frames, durations, *onward):
            yield whole, logp + more + rest


@pytest.mark.parametrize(("seed", "durations"), [(0, None), (1, None), (0, [0, 1, 2]), (1, [0, 2])])
def test_transducer_search_is_exhaustive_search(seed, durations):
    model, texts = tiny_transducer(seed, durations), TokenTexts(PIECES)
    frames, expected = torch.randn(2, 8), {}
    for tokens, logp in alignments(model, frames, durations):
        expected[tokens] = max(expected.get(tokens, -math.inf), logp)

    def letters(tokens):
        return sum(len(PIECES[token].strip()) for token in tokens)

    def total(tokens):
        return expected[tokens] + 4.0 * (b"kafir" in b"".join(PIECES[x] for x in tokens).split())

    network = Transducer(model, "fp32")
    greedy, scorer = greedy_path(network, frames, texts), listing({"kafir": 4.0}, texts)
    best = transducer_search(network, frames, greedy, texts, scorer, UNLIMITED).finished[0]
    long_enough = [x for x in expected if letters(x) >= letters(tokens_of(greedy)) // 2]
    assert tokens_of(best) == max(long_enough, key=total)
    assert best.total == pytest.approx(total(tokens_of(best)), abs=1e-4)
    assert (np.diff(token_frames(best), axis=0) >= 0).all()


@pytest.mark.parametrize("durations", [None, [0, 1, 2]])
def test_a_transducers_first_pass_is_its_own_greedy_decoding(durations):
    model, features = tiny_transducer(3, durations), torch.randn(1, 60, 8)
    frames = model.get_audio_features(features).pooler_output[0]
    barred = list(range(len(PIECES), len(PIECES) + len(durations or ())))
    own = model.generate(
        input_features=features,
        decoder_start_token_id=END,
        suppress_tokens=barred or None,
        max_new_tokens=50,
    )
    ours = tokens_of(greedy_path(Transducer(model, "fp32"), frames, TokenTexts(PIECES)))
    assert ours == tuple(token for token in own.sequences[0].tolist() if token != END) != ()


def test_a_transducer_drops_no_sentence_that_greedy_decoding_has():
    """At each frame a word is likelier than the blank, but its end makes it cost more."""

    def join(frame, outputs):
        is_said = outputs[:, 0] > frame[0]
        odds = torch.where(is_said[:, None], torch.tensor([0.4, 0.6]), torch.tensor([0.55, 0.45]))
        stays = np.tile([0, -np.inf], (len(odds), 1))
        return odds.log(), stays, stays[:, ::-1].copy()

    def predict(tokens, states):
        counts = torch.zeros(len(tokens), 1) if states is None else states + 1
        return counts, counts

    sizes = {"blank": 1, "tokens": 2, "most_at_a_frame": 3}
    network, texts = (
        SimpleNamespace(join=join, predict=predict, **sizes),
        TokenTexts([b" word", b""]),
    )
    frames = torch.arange(30.0)[:, None]
    greedy = greedy_path(network, frames, texts)
    found = transducer_search(network, frames, greedy, texts, ScorerSum(), Limits())
    assert len(greedy.words) == 30
    assert min(len(each.words) for each in found.finished) >= 26


class Toy:
    """A decoder whose `scores(text)` gives the logits of some pieces. "" is the end."""

    def __init__(self, pieces, scores):
        self.pieces, self.scores = [*dict.fromkeys(filter(None, pieces)), ""], scores
        self.lines = []
        self.texts = TokenTexts([piece.encode() for piece in self.pieces])

    def __len__(self):
        return len(self.lines)

    def grow(self, parents, tokens):
        for parent, token in zip(parents, tokens, strict=True):
            self.lines.append("" if parent == ROOT else self.lines[parent] + self.pieces[token])
        rows = map(self.scores, self.lines[-len(tokens) :])
        return torch.tensor([[row.get(x, -30.0) for x in self.pieces] for row in rows])

    def search(self, bonuses=None, beams=8):
        scorer = listing(bonuses, self.texts) if bonuses else ScorerSum()
        rules, logits = rules_for(len(self.pieces), 60, 150), self.grow([ROOT], [0])[0]
        return AttentionSearch(self, logits, rules, self.texts, scorer, Limits(beams)).run()

    def best(self, bonuses=None):
        return text_of(self.search(bonuses).finished[0], self.texts)

    def lattice(self, bonuses=None, beams=8):
        found = self.search(bonuses, beams)
        spans = np.arange(100.0)[:, None] + [0, 1]
        words = timed_words(found.finished[0], self.texts, spans)
        return lattice_of(found, self.texts, words, (0.0, 100.0))


def by_place(*places):
    """A toy that offers the same pieces at each place, whatever came before."""
    pieces = [piece for place in places for piece in place]
    return Toy(pieces, lambda text: [*places, {"": 0.0}][min(len(text.split()), len(places))])


def test_a_listed_spelling_wins_though_no_token_spells_it():
    ways = {
        "": {" Mr": 0.0},
        " Mr": {" Cooper": 0.0, " K": -4.0},
        " Mr K": {"uy": -2.0, "ate": 0.0},
    }
    ways |= {" Mr Kuy": {"per": 0.0}, " Mr Kuyper": {"'s": 0.0}, " Mr Cooper": {"'s": 0.0}}
    pieces = [piece for way in ways.values() for piece in way]
    toy = Toy(pieces, lambda text: ways.get(text, {"": 0.0}))
    assert toy.best() == "Mr Cooper's"
    assert toy.best({"Kuyper": 8.0}) == "Mr Kuyper's"
    assert toy.best({"Kuypers Lane": 8.0}) == "Mr Cooper's"  # a broken match gives all back


@pytest.mark.parametrize("phrase", [" Ann", " Ann Lee"])
def test_a_loop_never_pays(phrase):
    """Like Whisper, the toy finds each repeat likelier than the last."""
    words = [f" {word}" for word in phrase.split()]

    def scores(text):
        rounds, place = divmod(len(text.split()), len(words))
        return {words[place]: 0.0, "": -30.0 if place or not rounds else 3.0 - rounds}

    assert Toy(words, scores).best({phrase: 50.0}) == phrase.strip()


def test_an_added_sentence_never_pays():
    added = [" and", " then", " along", " came", " Kuyper"]
    toy = by_place({" hello": 0.0}, {"": 0.0, added[0]: -1.0}, *({x: 0.0} for x in added[1:]))
    assert toy.best({"Kuyper": 20.0}) == "hello"


def test_a_sentence_that_takes_the_room_of_one_left_out_never_pays():
    start, said, added = " as we all agreed last week", " he came home", " along with Kuyper"
    lines = [(start + said).split(), (said + added).split()]
    ways = {" ".join(["", *x[:at]]): {f" {x[at]}": 0.0} for x in lines for at in range(len(x))}
    ways[""] = {" as": 0.0, " he": -3.0}
    toy = Toy([x for way in ways.values() for x in way], lambda text: ways.get(text, {"": 0.0}))
    assert best_words(toy.lattice({"Kuyper": 10.0})) == lines[0]


def test_no_bonus_changes_a_number():
    toy = by_place({" take": 0.0}, {" 15": 0.0, " 50": -1.0}, {" mg": 0.0})
    assert best_words(toy.lattice({"50": 9.0})) == ["take", "15", "mg"]
    toy = by_place({" dial": 0.0}, {" 137": 0.0, " 1-3-7": -1.0, " EZ": -2.0})
    assert best_words(toy.lattice(dict.fromkeys(["1", "3", "7", "EZ"], 4.0))) == ["dial", "137"]


def test_letters_that_are_spelled_out_of_one_word_never_pay():
    toy = by_place({" No.": 0.0, " M-O-N-G": -5.0})
    assert best_words(toy.lattice(dict.fromkeys("MONG", 3.0))) == ["No."]


def test_no_gains_lift_a_repeat_or_a_word_past_the_paid_letters():
    random, texts = np.random.default_rng(0), TokenTexts([b" ab", b" c", b"d", b",", b" "])
    state, checked = np.zeros(0, np.int64), 0
    for _ in range(300):
        prefix = Prefix(state)
        for token in random.integers(5, size=20).tolist():
            before = prefix
            prefix = prefix.extended(token, texts.plain(token), 0, random.normal(2, 3), state, 15)
            assert prefix.letters <= 15 or prefix.bonus <= before.bonus
            words = text_of(prefix, texts).replace(",", " ").split()
            for size in (x for x in range(1, 4) if words[-x:] == words[-2 * x : -x] != []):
                once = [x for x in prefix.line() if len(x.words) == len(words) - size]
                assert prefix.bonus <= once[-1].bonus
                checked += 1
    assert checked > 300


def test_a_recogniser_that_never_stops_is_cut_before_its_loop():
    toy = Toy([" call", " me", " now"], lambda x: {{"": " call", " call": " me"}.get(x, " now"): 0})
    found = toy.search()
    assert (
        text_of(found.finished[0], toy.texts) == text_of(found.greedy, toy.texts) == "call me now"
    )


def test_ways_of_writing_are_merged_and_the_best_is_kept():
    toy = by_place({" Yes,": 0.0, " yes": -0.5, " Yet": -2.0}, {" Sir.": 0.0, " sir": -0.2})
    assert [text for text, _ in totals(toy.lattice())] == ["Yes, Sir.", "Yet Sir."]


def test_early_doubts_leave_the_beam_and_stay_in_the_lattice():
    """With two beams, the first doubt would otherwise leave no room for the name."""
    sure = [{f" {word}": 0.0} for word in ("went", "to", "see", "mister")]
    toy = by_place(
        {" he": 0.0, " she": -0.1}, *sure, {" Cooper": 0.0, " Kuyper": -6.0}, {" now": 0.0}
    )
    lattice = toy.lattice({"Kuyper": 5.0}, beams=2)
    scores = dict(totals(lattice))
    best = scores["he went to see mister Cooper now"]
    assert len(scores) == 4
    assert scores["she went to see mister Kuyper now"] == pytest.approx(
        best - 0.1 - 6 + 5, abs=1e-4
    )
    assert lattice.times[lattice.word == lattice.words.index("Kuyper")].tolist() == [[5, 6]]


def test_a_text_that_stops_early_does_not_win_by_its_length():
    unsure = [{f" word{at}": 0.0, f" other{at}": -0.2} for at in range(8)]
    toy = by_place({" so": 0.0}, {" then": 0.0, "": -1.5}, *unsure)
    assert len(best_words(toy.lattice())) == 10
