"""Small seeded inputs, and slow but obvious ways to get the right answers for them."""

import json
import re
from dataclasses import replace

import numpy as np

from rescore.lattice.lattice import FINAL, NO_WORD, RESERVED_WORDS, Alignment, Lattice, Weights
from rescore.lattice.prune import put_in_order
from rescore.lm.interface import END, Forest, WordTable

SUBJECTS, VERBS, PLACES = ["cat", "dog", "bird"], ["sat", "slept", "stood"], ["mat", "roof", "wall"]
WORDS = ["the", "a", "on", *SUBJECTS, *VERBS, *PLACES]
LETTERS = ["<pad>", "|", *"abcdefghijklmnopqrstuvwxyz"]
SMALL = ("--hidden", 24, "--embedding", 16, "--dropout", 0, "--learning-rate", 0.02)


def toy_text(random, sentences):
    """Each document keeps to one subject, so context helps. A few words are seen only once."""
    lines = []
    for number in range(sentences):
        if number % 10 == 0:
            subject = random.choice(SUBJECTS)
            lines.append("")
        place = (
            f"place{random.randrange(10**6)}" if random.random() < 0.02 else random.choice(PLACES)
        )
        tail = f" on {random.choice(['the', 'a'])} {place}" if random.random() < 0.7 else ""
        lines.append(f"the {subject} {random.choice(VERBS)}{tail}")
    return "\n".join(lines).lstrip() + "\n"


def spoken(text, tokens=LETTERS):
    """Logits that spell `text`. In `{a/b}` a frame prefers a to b, and `.` is a second's pause."""
    frames = []
    for symbol in re.findall(r"\{.*?\}|.", text.replace(" ", "|")):
        if symbol != ".":
            frames.append(dict(zip(symbol.strip("{}").split("/"), (0.0, -1.0), strict=False)))
        frames += [{"<pad>": 0.0}] * (50 if symbol == "." else 1)
    return np.array([[frame.get(x, -18.0) for x in tokens] for frame in frames], np.float32)


def jsonl(lists):
    """`lists` maps ids to pairs of a text and a score."""
    records = (
        {"id": key, "hypotheses": [{"text": text, "score": score} for text, score in pairs]}
        for key, pairs in lists.items()
    )
    return "".join(json.dumps(record) + "\n" for record in records)


def toy_speech(random, lengths):
    """Lists for recordings of those lengths, and their references. Some hypotheses are garbled."""
    lists, references = {}, []
    for recording, length in enumerate(lengths):
        for number, said in enumerate(filter(None, toy_text(random, length).splitlines())):
            key, words = f"r{recording}-{number}", said.split()
            heard = [said]
            for place in random.choices(range(len(words)), k=3):
                heard.append(" ".join([*words[:place], random.choice(WORDS), *words[place + 1 :]]))
            lists[key] = [(text, round(-random.random(), 3)) for text in dict.fromkeys(heard)]
            references.append(f"{key} {said}\n")
    return jsonl(lists), "".join(references)


def lm_scores(output):
    """From jsonl output: for each id, each hypothesis's new LM score."""
    records = map(json.loads, output.splitlines())
    return {x["id"]: {each["text"]: each["lm_score"] for each in x["hypotheses"]} for x in records}


def scores_of(rescore, lists, *flags):
    return lm_scores(rescore("run", "-", *flags, "--to", "jsonl", stdin=jsonl(lists)).stdout)


def slf(*slots):
    """A lattice that offers each slot's words, as pairs of a word and an acoustic score."""
    arcs = [(at, word, score) for at, slot in enumerate(slots) for word, score in slot]
    nodes = "".join(f"I={node}\n" for node in range(len(slots) + 1))
    links = (f"J={n} S={at} E={at + 1} W={w} a={a} l=-1\n" for n, (at, w, a) in enumerate(arcs))
    return f"VERSION=1.0\nlmscale=1\nN={len(slots) + 1} L={len(arcs)}\n{nodes}{''.join(links)}"


def random_lattice(random, words=WORDS, nodes=7):
    """With epsilons, parallel arcs, several final nodes, dead ends and shuffled node numbers."""
    arcs = [(node, node + 1) for node in range(nodes - 1)]
    arcs += [tuple(sorted(random.sample(range(nodes), 2))) for _ in range(nodes + 2)]
    arcs.append((random.randrange(nodes), nodes))
    spoken = range(2, len(words) + 2)
    rows = [(a, b, NO_WORD if random.random() < 0.2 else random.choice(spoken)) for a, b in arcs]
    rows += [(node, 0, FINAL) for node in {nodes - 1, random.randrange(nodes)}]
    random.shuffle(rows)
    number = np.array(random.sample(range(nodes + 1), nodes + 1))
    source, target, word = np.array(rows).T
    scores = np.array([[-3 * random.random() for _ in rows] for _ in range(3)])
    length = np.array([random.randrange(3) for _ in rows])
    ids = np.array([random.randrange(1, 99) for _ in range(length.sum())], np.int32)
    graph = Lattice(
        [*RESERVED_WORDS, *words],
        number[source],
        number[target],
        word,
        *scores,
        weights=Weights(2.0, -0.5),
        alignment=Alignment(ids, np.cumsum(length) - length, length),
    )
    return put_in_order(graph, number[0])


def with_words_at_nodes(lattice, random):
    """As PocketSphinx has them: all the arcs that leave a node carry its word."""
    word = np.array([random.randrange(len(lattice.words)) for _ in range(lattice.nodes)])
    word[0] = NO_WORD
    word[word == FINAL] = NO_WORD
    arcs = np.append(np.arange(len(lattice)), 0)
    last = lattice.nodes - 1
    closed = lattice.select(
        arcs, np.append(lattice.source, last), np.append(lattice.target, last + 1)
    )
    return replace(closed, word=np.append(word[lattice.source], FINAL))


def every_path(lattice, node=0):
    if node == lattice.nodes - 1:
        return [[]]
    leaving = np.flatnonzero(lattice.source == node)
    return [[arc, *rest] for arc in leaving for rest in every_path(lattice, lattice.target[arc])]


def best_by_words(lattice):
    """The best total of each word sequence."""
    best, scores = {}, lattice.scores()
    for path in every_path(lattice):
        words = tuple(lattice.spell(path))
        best[words] = max(best.get(words, -np.inf), scores[path].sum())
    return best


def check_invariants(lattice):
    source, target = lattice.source, lattice.target
    assert (source < target).all()
    assert ((lattice.word == FINAL) == (target == lattice.nodes - 1)).all()
    assert set(source) == set(range(lattice.nodes - 1))
    assert set(target) == set(range(1, lattice.nodes))
    assert all(source[arc] not in target[arc:] for arc in range(len(lattice)))


def sentence_logp(mixture, words, before=()):
    """One sentence as one chain, after the sentences in `before`."""
    table = WordTable()
    chain = np.array([n for sentence in (*before, words) for n in (*table.add(sentence), END)])
    scores = mixture.score(mixture.start(), Forest(np.arange(len(chain)) - 1, chain, table))
    return mixture.mix(scores.logp, scores.known)[-len(words) - 1 :].sum()
