"""The options of the commands that train models, and of `reproduce`."""

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from rescore.api.options.common import (
    INPUT,
    TRANSCRIPTS,
    CommandOptions,
    ErrorOptions,
    InputOptions,
    ParallelOptions,
    ThreadOptions,
    parsed,
)
from rescore.api.options.speech import Inputs, SomeTranscripts
from rescore.api.options.text import TEXT, OneText, Texts
from rescore.config import device_option
from rescore.lm.names import MODEL, MODEL_FILE, ModelName
from rescore.lm.neural.shape import CELLS, CONV, FEEDFORWARD, OUTPUT_LAYERS
from rescore.research.controllable.settings import MOST_WORDS, ControllableSettings, Labels
from rescore.train.neural.options import PRECISIONS, PRESETS, Hyperparameters, MwerSchedule
from rescore.utils.errors import UsageError
from rescore.utils.options import (
    COUNT,
    FOLDER,
    FRACTION,
    NEW_FOLDER,
    POSITIVE,
    STRING,
    SWITCH,
    AnyPath,
    Converted,
    File,
    Kind,
    TextFile,
    all_but,
    checked,
    choice,
    file,
    flag_of,
    named,
    number,
    option,
    options,
    options_of,
    repeated,
    several,
    size,
    whole,
)

_ORDER, _WIDEST = whole(2, 6), 16384
_WINDOWS = ("order", "direct", "kernel")

_WIDTH, _WEIGHT = whole(1, 4096), number(0, 1000)

_OBJECTIVE = choice("likelihood", "mwer")
_OF_NETWORKS = ("epochs", "batch_size", "learning_rate", "patience", "seed", "device", "half")


def _of_preset(kind: Kind, help: str = "", **more: Any) -> Any:
    return option(kind, help, default=None, **more)


@options
class TextOptions(CommandOptions):
    """The training text, how it is read, and the model to write."""

    texts: Texts = option(repeated(TEXT), kw_only=False)
    output: Converted[AnyPath, Path] = option(file(), "The model to write.", short="-o")
    normalize: bool = option(
        SWITCH,
        "The text is raw prose: split it into sentences, lower its case and drop its punctuation. "
        "The model keeps these rules.",
        default=False,
    )
    vocab: TextFile = option(
        file("lines"),
        "A fixed vocabulary, a word on each line. Other words are <unk>.",
        default=None,
    )
    unit: str | None = option(
        choice("word", "subword", "char"),
        "What the model predicts. Pieces of words can spell any word.",
        default=None,
        shown="word",
    )
    subwords: int | None = option(
        whole(1, 1_000_000),
        "How many subwords to learn.",
        default=None,
        shown="suited to the text's size",
    )


@options
class ValidatedOptions(TextOptions):
    """Training text with a validation set. These are `train interpolated`'s options."""

    valid: OneText = option(file("lines"), "Held-out text, which steers the training.")


@options
class NgramOptions(TextOptions):
    """The options of `train ngram`."""

    order: int = option(_ORDER, "The longest n-gram.", default=5)
    prune: Converted[Iterable[int], tuple[int, ...]] = option(
        several(whole(0), "T1,T2,..."),
        "For each order, drop the n-grams seen this often or less. The last value repeats.",
        default=(0,),
        shown="0",
    )
    memory: Converted[str | int, int] | None = option(
        size("32M"),
        "For the n-grams. What does not fit goes to temporary files.",
        default=None,
        shown="2G",
    )
    threads: int | None = option(
        COUNT, "Threads that sort and write.", default=None, shown="one for each core; 1 in Python"
    )


@options
class ConvertLmOptions(CommandOptions):
    """The options of `convert-lm`."""

    model: Converted[AnyPath, Path] = option(MODEL_FILE, kw_only=False)
    output: Converted[AnyPath, Path] = option(file(), "The model to write.", short="-o")


@options
class ClassesOptions(TextOptions):
    """The options of `train classes`."""

    classes: int = option(whole(1, 5000), "Classes to learn.", default=500)
    order: int = option(_ORDER, "The longest n-gram.", default=3)


@options
class JointOptions(ValidatedOptions):
    """The options of `train joint`."""

    tags: int = option(whole(1, 5000), "Tags to learn.", default=150)
    order: int = option(_ORDER, "One more than the words that it sees.", default=4)


@options
class NetworkOptions(CommandOptions):
    """A network's shape and hyperparameters. Each that is given overrides the preset."""

    preset: str = option(
        choice(*PRESETS),
        "Sets the flags below to suit the text's size. `best` is slow and unmeasured.",
        default="standard",
    )
    cell: str | None = _of_preset(choice(*CELLS))
    layers: int | None = _of_preset(whole(1, 16))
    hidden: int | None = _of_preset(whole(0, _WIDEST), "Units in each layer.")
    order: int | None = _of_preset(whole(2, 64), "One more than the words that it sees.")
    direct: bool | None = _of_preset(
        SWITCH, "Connect the word vectors straight to the output too.", off="--no-direct"
    )
    kernel: int | None = _of_preset(whole(2, 64), "A filter's width.")
    embedding: int | None = _of_preset(whole(1, _WIDEST), "Width of a word vector.")
    tied: bool | None = _of_preset(SWITCH, "Share input and output word vectors.", off="--untied")
    char_cnn: bool | None = _of_preset(
        SWITCH, "Make each input vector from the word's spelling.", off="--no-char-cnn"
    )
    softmax: str | None = _of_preset(choice(*OUTPUT_LAYERS), "The output layer's factoring.")
    min_count: int | None = _of_preset(COUNT, "Words seen less often form the rare class.")
    epochs: int | None = _of_preset(COUNT, "Passes over the text, at most.")
    batch_size: int | None = _of_preset(COUNT, "Passages read side by side.")
    dropout: float | None = _of_preset(FRACTION, "Of the units between layers.")
    weight_dropout: float | None = _of_preset(FRACTION, "Of the recurrent weights.")
    word_dropout: float | None = _of_preset(FRACTION, "Of whole input words.")
    average: float | None = _of_preset(
        number(0, 1), "Average the weights over about this part of the run."
    )
    bptt: int | None = _of_preset(COUNT, "Steps that a gradient flows back.")
    learning_rate: float | None = _of_preset(POSITIVE, "Its peak.")
    weight_decay: float | None = _of_preset(number(0))
    clip: float | None = _of_preset(POSITIVE, "The largest gradient norm.")
    patience: int | None = _of_preset(
        COUNT, "Stop after this many validations in a row find no gain."
    )
    precision: str | None = _of_preset(
        choice(*PRECISIONS), "`auto` is bf16 where the hardware has it."
    )
    seed: int = option(whole(0, 2**31), default=Hyperparameters.seed)
    device: str = device_option()
    half: bool = option(SWITCH, "Store the weights in 16 bits, to save room.", default=False)
    restart: bool = option(SWITCH, "Discard an unfinished run's checkpoint.", default=False)

    @property
    def window(self) -> int | None:
        """How many words a feedforward network, or a convolution's filter, sees."""
        return self.order - 1 if self.order else self.kernel


@options
class RnnOptions(ParallelOptions, NetworkOptions, ValidatedOptions):
    """The options of `train rnn` on text."""

    family: ClassVar[str] = "rnn"
    without: ClassVar[tuple[str, ...]] = _WINDOWS

    reverse: bool = option(SWITCH, "Read from right to left.", default=False)
    init: File = option(MODEL_FILE, "Fine-tune a copy of this one.", default=None)


@options
class FeedforwardOptions(RnnOptions):
    """The options of `train feedforward`."""

    family, without = FEEDFORWARD, ("cell", "layers", "tied", "weight_dropout", "kernel")


@options
class ConvOptions(RnnOptions):
    """The options of `train conv`."""

    family, without = CONV, ("cell", "weight_dropout", "order", "direct")


@options
class _MemberOptions(NetworkOptions):
    without = (*_WINDOWS, "device", "seed")


def _own_options(value: str | Mapping[str, Any]) -> dict[str, Any]:
    try:
        keywords = parsed(_MemberOptions, shlex.split(value)) if isinstance(value, str) else value
    except ValueError as error:  # of the quotes
        raise UsageError(str(error)) from error
    return checked(_MemberOptions, keywords)


_MEMBER = Kind(
    "flags, or a dict of keywords",
    lambda value: isinstance(value, str | Mapping),
    _own_options,
    metavar="FLAGS",
)


@options
class EnsembleOptions(ParallelOptions, NetworkOptions, ValidatedOptions):
    """The options of `train ensemble`."""

    without = _WINDOWS

    output: Converted[AnyPath, Path] = option(
        NEW_FOLDER,
        "The folder for the models and for ensemble.toml.",
        short="-o",
    )
    networks: int | None = option(
        whole(1, 100),
        "Each has the next seed.",
        default=None,
        shown="one for each --member, or else 3",
    )
    member: Converted[Iterable[str | Mapping[str, Any]], tuple[dict[str, Any], ...]] = option(
        repeated(_MEMBER),
        "One network's own flags, such as '--cell gru --hidden 256'. Repeat it for the next.",
        default=(),
    )


@options
class ReproduceOptions(CommandOptions):
    """The options of `reproduce`."""

    recipe: Converted[AnyPath, str] = option(replace(STRING, metavar="RECIPE"), kw_only=False)
    data: Converted[AnyPath, Path] = option(FOLDER, "The folder of text and recogniser output.")
    work: Converted[AnyPath, Path] = option(
        NEW_FOLDER, "The folder for models and results. Recipes may share it."
    )
    quick: bool = option(SWITCH, "A reduced run of a few minutes.", default=False)
    dry_run: bool = option(SWITCH, "Print the plan, and stop.", default=False)
    jobs: int | None = option(
        COUNT, "Steps at once.", default=None, short="-j", shown="the cores, up to 4"
    )
    device: str = device_option()


def _are_labels(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return STRING.accepts(value)
    are_lists = all(isinstance(each, list | tuple) for each in value.values())
    return are_lists and all(map(STRING.accepts, [*value, *(x for y in value.values() for x in y)]))


_LABELS = replace(
    file(),
    wanted="a path, or in Python a dict from values to lists of sentences",
    accepts=_are_labels,
    convert=lambda value: Path(value) if isinstance(value, str) else value,
    parse=os.path.expanduser,  # a shell leaves the ~ after an =
)


@options
class ControllableOptions(ThreadOptions, TextOptions):
    """The options of `train controllable`."""

    without = ("vocab", "unit", "subwords")

    labels: Converted[Mapping[str, AnyPath | Mapping[str, Iterable[str]]], dict[str, Labels]] = (
        option(
            named(_LABELS),
            "An attribute, and a file with a value, a tab and a sentence on each line. "
            "Repeat it for the next.",
        )
    )
    init: File = option(
        MODEL_FILE, "Go on from this one, with wake-sleep training alone.", default=None
    )
    vocab_size: int = option(COUNT, "The commonest words. Others are <unk>.", default=10_000)
    max_words: int = option(whole(1, MOST_WORDS), "Leave out longer sentences.", default=30)
    embedding: int = option(_WIDTH, "Width of a word vector.", default=96)
    hidden: int = option(_WIDTH, "Units in the generator.", default=192)
    latent: int = option(_WIDTH, "Dimensions of z.", default=16)
    epochs: int | None = option(
        COUNT, "The autoencoder's passes over the text.", default=None, shown="suited to its size"
    )
    wake_sleep_steps: int | None = option(
        whole(0), "Batches of wake-sleep training.", default=None, shown="suited to the epochs"
    )
    batch_size: int = option(
        whole(1, 4096), "Sentences in a batch.", default=ControllableSettings.batch_size
    )
    learning_rate: float = option(POSITIVE, "Its peak.", default=ControllableSettings.learning_rate)
    word_dropout: float = option(
        FRACTION,
        "Of the words that the generator reads.",
        default=ControllableSettings.word_dropout,
    )
    free_nats: float = option(
        _WEIGHT,
        "How much z may say of a sentence at no cost.",
        default=ControllableSettings.free_nats,
    )
    attribute_weight: float = option(
        _WEIGHT,
        "Of the discriminators' verdict on the generator.",
        default=ControllableSettings.attribute_weight,
    )
    independence_weight: float = option(
        _WEIGHT, "Of the independence constraint.", default=ControllableSettings.independence_weight
    )
    sleep_weight: float = option(
        _WEIGHT,
        "Of generated sentences, for the discriminators.",
        default=ControllableSettings.sleep_weight,
    )
    seed: int = option(whole(0, 2**31), default=ControllableSettings.seed)
    device: str = device_option()
    restart: bool = option(SWITCH, "Discard an unfinished run's checkpoint.", default=False)


@options
class _SpeechOptions(ErrorOptions, InputOptions):
    objective: str = option(
        _OBJECTIVE,
        "mwer fine-tunes --init for the fewest word errors. It reads a recogniser's output in "
        "the place of text, and only it takes the flags that describe that.",
        default="likelihood",
    )
    ref: SomeTranscripts = option(TRANSCRIPTS, "For mwer: the references.", default=None)
    lm: Converted[AnyPath | Iterable[AnyPath], tuple[ModelName, ...]] = option(
        repeated(MODEL), "For mwer: a model that the network is mixed with. Repeat it.", default=()
    )
    config: File = option(
        MODEL_FILE,
        "For mwer: the mixture and its weights, with --init among the models.",
        default=None,
        shown="what `tune` finds for --lm and --init",
    )
    old_lm: File = option(MODEL_FILE, "For mwer: the LM inside Kaldi's lattices.", default=None)
    nbest: int = option(
        whole(2, 1000), "For mwer: hypotheses of each utterance.", default=MwerSchedule.nbest
    )
    cross_entropy: float = option(
        number(0),
        "For mwer: the errors that one natural log of a reference's probability is worth.",
        default=MwerSchedule.cross_entropy,
    )


@options
class MwerOptions(ParallelOptions, _SpeechOptions, NetworkOptions):
    """The options of `train rnn --objective mwer`."""

    without = (*all_but(NetworkOptions, *_OF_NETWORKS), "report", "jobs", "softmax_shards")

    texts: Inputs = option(repeated(INPUT), kw_only=False)
    output: Converted[AnyPath, Path] = option(file())
    init: Converted[AnyPath, Path] = option(MODEL_FILE)


@options
class EitherObjectiveOptions(_SpeechOptions, RnnOptions):
    """All the flags of `train rnn`. `variant` chooses the class that is built."""

    without = (*RnnOptions.without, "report")

    valid: TextFile = option(  # type: ignore[assignment]
        file("lines"),
        "Held-out text, which steers the training. Required, but for mwer.",
        default=None,
    )

    @classmethod
    def variant(cls, keywords: dict[str, Any]) -> Any:
        """Takes `objective` out of the keywords, and returns the class that the rest must fit."""
        declared = options_of(cls)
        is_mwer = declared["objective"].checked(keywords.pop("objective", "likelihood")) == "mwer"
        chosen, needed = (MwerOptions, ("init", "ref")) if is_mwer else (RnnOptions, ("valid",))
        for name in sorted(keywords.keys() & declared.keys() - options_of(chosen).keys()):
            fault = "does not go with" if is_mwer else "needs"
            raise UsageError(f"{flag_of(name)} {fault} --objective mwer.")
        if missing := [flag_of(name) for name in needed if name not in keywords]:
            command = "--objective mwer" if is_mwer else "Training on text"
            raise UsageError(f"{command} needs {' and '.join(missing)}.")
        return chosen
