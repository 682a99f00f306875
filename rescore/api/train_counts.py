"""Training the models that are made of counts, and converting n-gram models."""

import logging
from pathlib import Path

from rescore.api.command import command
from rescore.api.corpus import held_out, in_units, in_words, rules_for
from rescore.api.options.training import (
    ClassesOptions,
    ConvertLmOptions,
    JointOptions,
    NgramOptions,
    ValidatedOptions,
)
from rescore.lm.counts.storage import save_count_model
from rescore.lm.loading import read_tables
from rescore.parallel.resources import (
    IS_COMMAND,
    allowed_cores,
    reuse_freed_memory,
    share_freed_memory,
)
from rescore.train.counts.classes import estimate_with_classes, find_classes
from rescore.train.counts.interpolated import estimate_interpolated
from rescore.train.counts.joint import estimate_joint
from rescore.train.ngram.arpa import write_arpa
from rescore.train.ngram.kneser_ney import estimate
from rescore.train.ngram.probing import write_probing, write_tables
from rescore.train.ngram.unhashing import write_as_arpa
from rescore.train.ngram.workspace import DEFAULT_MEMORY
from rescore.utils.errors import UsageError
from rescore.utils.reading import content_suffix
from rescore.utils.writing import check_writable

logger = logging.getLogger(__name__)


@command(NgramOptions)
def train_ngram(options: NgramOptions) -> Path:
    """Estimates an interpolated modified Kneser-Ney model, and returns its path.

    An `output` that ends in .arpa or .arpa.gz gets ARPA, and one in .bin a KenLM binary.
    """
    is_binary = _check_ngram_output(options.output)
    if IS_COMMAND.get():
        share_freed_memory()
    corpus = in_units(in_words(options, rules_for(options)), options)
    threads = options.threads or (allowed_cores() if IS_COMMAND.get() else 1)
    memory = options.memory or DEFAULT_MEMORY
    model = estimate(corpus, options.order, options.prune, memory=memory, threads=threads)
    (write_probing if is_binary else write_arpa)(model, options.output)
    return _wrote(options.output, model.counts)


@command(ConvertLmOptions)
def convert_lm(options: ConvertLmOptions) -> Path:
    """Converts an n-gram model between ARPA and `.bin`, and returns the new one's path."""
    is_binary = _check_ngram_output(options.output)
    tables = read_tables(options.model)
    if is_binary:
        return _wrote(options.output, write_tables(tables, options.output))
    if IS_COMMAND.get():
        share_freed_memory()
        reuse_freed_memory(of_any_size=True)
    threads = allowed_cores() if IS_COMMAND.get() else 1
    return _wrote(options.output, write_as_arpa(tables, options.model, options.output, threads))


@command(ValidatedOptions)
def train_interpolated(options: ValidatedOptions) -> Path:
    """Estimates a deleted-interpolation trigram (Jelinek and Mercer 1980), and returns its path."""
    _check_output(options.output)
    valid = held_out(options.valid, rules_for(options))
    model = estimate_interpolated(in_units(in_words(options, rules_for(options)), options), valid)
    save_count_model(model, options.output)
    logger.info("wrote %s, with %s n-grams", options.output, f"{len(model.trie.keys):,}")
    return options.output


@command(ClassesOptions)
def train_classes(options: ClassesOptions) -> Path:
    """Estimates a class-based back-off model (Kneser and Ney 1993), and returns its path."""
    _check_output(options.output)
    corpus = in_units(in_words(options, rules_for(options)), options)
    of_word = find_classes(corpus, options.classes)
    model = estimate_with_classes(corpus, of_word, options.order)
    save_count_model(model, options.output)
    sizes = f"{of_word.max() - 1:,} classes and {len(model.trie.keys):,} n-grams"
    logger.info("wrote %s, with %s", options.output, sizes)
    return options.output


@command(JointOptions)
def train_joint(options: JointOptions) -> Path:
    """Estimates a joint model of words and induced tags, and returns its path."""
    _check_output(options.output)
    valid = held_out(options.valid, rules_for(options))
    corpus = in_units(in_words(options, rules_for(options)), options)
    model = estimate_joint(corpus, find_classes(corpus, options.tags), options.order, valid)
    save_count_model(model, options.output)
    contexts = sum(len(tree.contexts) for tree in model.trees)
    logger.info(
        "wrote %s, with %d tags and %s contexts", options.output, model.tags - 2, f"{contexts:,}"
    )
    return options.output


def _check_ngram_output(output: Path) -> bool:
    """Whether its name asks for a binary, and not for ARPA."""
    is_binary = output.suffix.lower() == ".bin"
    if not is_binary and content_suffix(output) != ".arpa":
        raise UsageError("The model's name must end in .bin, .arpa or .arpa.gz.")
    check_writable(output)
    return is_binary


def _check_output(output: Path) -> None:
    if content_suffix(output) == ".arpa":
        raise UsageError("ARPA cannot hold this model; give another name, such as lm.counts.")
    check_writable(output)


def _wrote(output: Path, counts: list[int]) -> Path:
    sizes = ", ".join(f"{count:,}" for count in counts)
    logger.info("wrote %s, with %s n-grams of orders 1 to %d", output, sizes, len(counts))
    return output
