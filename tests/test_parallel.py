"""Workers, job arrays and ranks against one process."""

import random
import socket
import subprocess
import sys
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import pytest
import torch

from rescore.api.options.common import ParallelOptions
from rescore.api.setup import fitted, leading
from rescore.lm.neural import softmax as normaliser
from rescore.lm.neural.network import Network
from rescore.lm.neural.shape import Cluster, Shape
from rescore.lm.neural.storage import load_rnn, own_part, put_back
from rescore.parallel.executor import Shards
from tests.toys import SMALL, jsonl, lm_scores, slf, toy_speech, toy_text

PERPLEXITIES = "perplexity", "perplexity_without_oov"
SHARDS = "--softmax-shards", 2


@pytest.fixture
def speech(write, monkeypatch):
    """Lists of several recordings, one of which is longer than a block."""
    monkeypatch.setattr("rescore.batch.blocks._SMALLEST_TASK", 1)
    lists, references = toy_speech(random.Random(0), [230, 3, 20, 9])
    write("ref.txt", references)
    return write("lists.jsonl", lists)


@pytest.fixture
def pair(toy):
    return "--lm", toy / "lm.bin", "--lm", toy / "lm.rnn"


def assert_same_scores(ours, theirs):
    ours, theirs = lm_scores(ours), lm_scores(theirs)
    assert list(ours) == list(theirs)
    for key in ours:
        assert ours[key] == pytest.approx(theirs[key], abs=1e-4)


# Shards that adapt are tested below, on two nodes.
@pytest.mark.parametrize(
    ("learning", "spread"),
    [("--static", ("--jobs", 3)), ("--dynamic", ("--jobs", 3)), ("--static", SHARDS)],
    ids=str,
)
def test_a_run_is_the_same_in_several_processes(rescore, speech, pair, learning, spread):
    command = "run", speech, *pair, learning, "--ref", "ref.txt", "--to", "jsonl", "-o"
    assert rescore.json(*command, "many", *spread) == rescore.json(*command, "one")
    assert_same_scores(Path("many").read_text(), Path("one").read_text())


@pytest.mark.parametrize("spread", [("--jobs", 2), ("--softmax-shards", 2)], ids=str)
def test_tuning_is_the_same_in_several_processes(rescore, write, pair, spread, monkeypatch):
    monkeypatch.setattr("rescore.batch.blocks._SMALLEST_TASK", 1)
    lists, references = toy_speech(random.Random(1), [6, 5, 4])
    command = "tune", write("lists.jsonl", lists), "--ref", write("ref.txt", references), *pair
    one = rescore.json(*command, "--dynamic", "-o", "one.toml")
    assert one["errors"] < one["first_pass"]["errors"]
    assert rescore.json(*command, "--dynamic", "-o", "many.toml", *spread) == one


@pytest.mark.parametrize("learning", ["--static", "--dynamic"])
def test_perplexity_is_the_same_in_several_processes(rescore, toy, pair, learning, monkeypatch):
    for name in ("_MOST_TOKENS", "_FEWEST_TOKENS"):
        monkeypatch.setattr(f"rescore.batch.running_text.{name}", 100)
    command = "ppl", toy / "valid.txt", *pair, learning
    one = rescore.json(*command)
    # There are more ranks than some clusters have rows.
    for spread in (("--jobs", 2), ("--softmax-shards", 3)):
        many = rescore.json(*command, *spread)
        assert many == one | {key: pytest.approx(one[key], rel=1e-5) for key in PERPLEXITIES}
    parts = [rescore.json(*command, "--shard", f"{part}/11") for part in range(1, 12)]
    logp = sum(part["tokens"] * np.log(part["perplexity"] or 1) for part in parts)
    assert np.exp(logp / one["tokens"]) == pytest.approx(one["perplexity"], rel=1e-5)


def test_the_parts_of_a_job_array_make_one_run(rescore, speech, pair):
    parts = 7
    with Path("ref.txt").open("a") as file:
        print("unheard-1 the cat", file=file)
    command = "run", speech, *pair, "--dynamic", "--ref", "ref.txt", "-o"
    whole, numbers = rescore.json(*command, "whole"), range(1, parts + 1)
    summaries = [rescore.json(*command, part, "--shard", f"{part}/{parts}") for part in numbers]
    assert "".join(Path(str(part)).read_text() for part in numbers) == Path("whole").read_text()
    assert max(summary["utterances"] for summary in summaries) < whole["utterances"]
    for key in ("errors", "words", "utterances"):
        assert sum(summary[key] for summary in summaries) == whole[key]


def test_workers_can_be_spawned(rescore, speech, pair):
    command = list(
        map(str, ("run", speech, *pair, "--dynamic", "--ref", "ref.txt", "--to", "jsonl"))
    )
    program = (
        "import multiprocessing; multiprocessing.set_start_method('spawn');"
        "from rescore.cli import main; main()"
    )
    spawned = subprocess.run(
        [sys.executable, "-c", program, *command, "--jobs", "2"], capture_output=True, text=True
    )
    assert spawned.returncode == 0, spawned.stderr
    assert_same_scores(spawned.stdout, rescore(*command).stdout)


def test_a_child_reads_the_input_while_torch_loads(rescore, speech, pair, write):
    """Only a fresh process has yet to load torch."""

    def run(*arguments, stdin=None):
        code = (
            "import sys, rescore.formats.collection as module, rescore.cli, rescore.api.files\n"
            "rescore.api.files._FEWEST_PREFETCHED_BYTES = 0\n"
            "made, check = [], module._check_id\n"
            "module._check_id = lambda *x: made.append(check(*x))\n"
            "try: rescore.cli.main()\n"
            "finally: print('the leader read', len(made), file=sys.stderr)"
        )
        command = [sys.executable, "-c", code, "run", *map(str, (*arguments, *pair, "--jobs", 2))]
        return subprocess.run(command, stdin=stdin, capture_output=True, text=True)

    lists, empty = speech, write("empty.jsonl", "")
    expected = rescore("run", lists, *pair, "--jobs", 1).stdout
    with lists.open() as file:
        done = run("/dev/stdin", empty, "--from", "jsonl", stdin=file)
    assert done.stdout == expected
    assert "the leader read 0" in done.stderr
    assert done.stderr.count("empty.jsonl: there are no utterances") == 1

    twice = run(lists, lists)
    assert twice.returncode == 1
    assert twice.stderr.startswith(f"Error: {lists}:1: duplicate id")
    with write("utt2spk", "r0-0 a\n").open() as file:
        piped = run(write("one", jsonl({"r0-0": [("a cat", 0)]})), "--recordings", "-", stdin=file)
    assert piped.stdout == "r0-0 a cat\n"
    assert "the leader read 1" in piped.stderr


def test_a_workers_error_and_warning_reach_the_user_once(rescore, toy, write):
    without_lm = slf([("cat", -1), ("dog", -1)], [("sat", -1)]).replace(" l=-1", "")
    for name in "abc":
        write(f"in/{name}-1.slf", without_lm)
    command = "run", "in", "--lm", toy / "lm.rnn", "--jobs", 3
    assert rescore(*command).stderr.count("no LM scores to guide") == 1
    assert "leave out --old-lm" in rescore.fails(*command, "--old-lm", toy / "lm.bin")


@pytest.mark.parametrize(
    ("flags", "device", "tasks", "workers", "threads"),
    [
        ({}, "cpu", 99, 8, 1),
        ({}, "cpu", 2, 2, 4),
        ({}, "cuda", 99, 1, 8),
        ({"jobs": 3}, "cpu", 99, 3, 2),
        ({"threads": 2}, "cpu", 99, 1, 2),
        ({"softmax_shards": 4}, "cpu", 99, 1, 2),
    ],
)
def test_the_cores_are_used_but_not_oversubscribed(
    monkeypatch, flags, device, tasks, workers, threads
):
    monkeypatch.setattr("rescore.api.setup.allowed_cores", lambda is_rank: 8)
    monkeypatch.setattr("rescore.api.setup.IS_COMMAND", ContextVar("is_command", default=True))
    with leading(options := ParallelOptions(**flags), device) as layout:
        layout = fitted(options, layout, tasks)
    assert (layout.workers, layout.threads) == (workers, threads)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--shard", "0/2"), "from 1 to N"),
        (("--shard", "3/2"), "from 1 to N"),
        (("--jobs", 2, "--softmax-shards", 2), "cannot be combined"),
        (("--jobs", 2, "--boost", "-"), "give files"),
        (("--shard", "1/2", "--to", "kaldi", "--write-words", "words"), "its own way"),
        (("--resume",), "name one with -o"),
        (("--exact", "--precision", "int8"), "fp32"),
    ],
)
def test_flags_that_cannot_work_are_refused(rescore, speech, pair, flags, message):
    assert message in rescore.fails("run", speech, *pair, *flags)


CLUSTERS = (Cluster(7, 8), Cluster(2, 8), Cluster(11, 4))


def gradients(network, words):
    contexts, _ = network(words[:-1], network.blank_state(words.shape[1]))
    logp = network.logp(contexts, words[1:].flatten())
    logp.mean().backward()
    return logp.detach(), {name: weight.grad for name, weight in network.named_parameters()}


def save_gradients(rank, ranks, weights, shape, words, folder):
    """Ranks run only the package's own functions, so the test joins its processes itself."""
    normaliser._CPU_TILE = (16, 3)
    meeting, shards = (folder / "meeting").as_uri(), Shards(rank, ranks)
    torch.distributed.init_process_group("gloo", meeting, world_size=ranks, rank=rank)
    own = {name: own_part(name, x, CLUSTERS, shards).clone() for name, x in weights.items()}
    torch.save(gradients(Network.holding(own, shape, CLUSTERS, shards), words), folder / str(rank))
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize(("tied", "ranks"), [(True, 3), (False, 2)])
def test_sharded_probabilities_and_gradients_equal_whole_ones(tied, ranks, monkeypatch, tmp_path):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])
    torch.manual_seed(0)
    shape = Shape(hidden=6, embedding=8, tied=tied)
    whole, words = Network(shape, CLUSTERS), torch.randint(20, (9, 5))
    weights = {name: torch.randn_like(weight) for name, weight in whole.state_dict().items()}
    whole.load_state_dict(weights)

    torch.multiprocessing.spawn(save_gradients, (ranks, weights, shape, words, tmp_path), ranks)
    logps, of_ranks = zip(*(torch.load(tmp_path / str(x)) for x in range(ranks)), strict=True)
    expected_logp, expected = gradients(whole, words)
    torch.testing.assert_close(logps[0], expected_logp, atol=1e-4, rtol=0)
    for name, gradient in expected.items():
        joined = torch.full_like(gradient, torch.nan)
        for rank, own in enumerate(of_ranks):
            if own[name] is not None:
                put_back(name, joined, own[name], CLUSTERS, Shards(rank, ranks))
        torch.testing.assert_close(joined, gradient, atol=1e-4, rtol=0, msg=name)


def test_the_bundled_model_can_be_sharded(rescore, write):
    text = write("text.txt", "THE QUIXOTIC GENTLEMAN OPENED THE DOOR\nTHE GENTLEMAN XYZZY\n")
    whole = rescore.json("ppl", text, "--dynamic")
    sharded = rescore.json("ppl", text, "--dynamic", "--softmax-shards", 3)
    assert sharded["perplexity"] == pytest.approx(whole["perplexity"], rel=1e-5)


@pytest.fixture
def training(toy, write):
    text = write("text.txt", toy_text(random.Random(2), 300))
    return "train", "rnn", text, "--valid", toy / "valid.txt", *SMALL, "--epochs", 3


def assert_same_weights(path, other):
    ours, theirs = (load_rnn(Path(each)).network.state_dict() for each in (path, other))
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=0)


def test_sharded_training_equals_whole_training(rescore, training):
    flags = "--dropout", 0.1, "--average", 0.5, "--clip", 0.1
    rescore(*training, *flags, "-o", "whole.rnn")
    rescore(*training, *flags, "-o", "sharded.rnn", "--softmax-shards", 3)
    assert_same_weights("sharded.rnn", "whole.rnn")


def test_hogwild_learns_as_one_process_does(rescore, toy, training):
    longer = *training[:2], toy / "train.txt", *training[3:]
    for jobs in (1, 2):
        rescore(*longer, "--jobs", jobs, "-o", f"{jobs}.rnn")
    one, two = (rescore.json("ppl", toy / "valid.txt", "--lm", f"{jobs}.rnn") for jobs in (1, 2))
    assert two["perplexity"] == pytest.approx(one["perplexity"], rel=0.1)
    assert two["perplexity"] != one["perplexity"]


def on_two_nodes(*arguments):
    """Each node's standard output."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port}"
    command = list(map(str, arguments))
    nodes = [
        subprocess.Popen(
            [sys.executable, *f"{torchrun} --node-rank {node} -m rescore".split(), *command],
            stdout=subprocess.PIPE,
            text=True,
        )
        for node in (0, 1)
    ]
    try:
        outputs = [node.communicate(timeout=200)[0] for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0]
    return outputs


def test_two_torchrun_nodes_share_a_softmax(rescore, speech, pair):
    command = "run", speech, *pair, "--dynamic", "--to", "jsonl"
    leader, follower = on_two_nodes(*command, "--softmax-shards", 2)
    assert_same_scores(leader, rescore(*command).stdout)
    assert follower == ""


def test_two_torchrun_nodes_share_each_batch(rescore, training):
    on_two_nodes(*training, "--batch-size", 5, "-o", "shared.rnn")
    rescore(*training, "--batch-size", 5, "-o", "whole.rnn")
    assert_same_weights("shared.rnn", "whole.rnn")
