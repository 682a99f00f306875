"""`rescore.learn`: it adds corrected transcripts to a config, and to the files beside that."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from rescore.api.command import beside, command
from rescore.api.files import check_report
from rescore.api.learned import Earlier, without_learned, without_models
from rescore.api.options.speech import LearnOptions
from rescore.api.setup import leading
from rescore.api.tune import SavedFiles, development_set, summary_of, wer_with, with_calibration
from rescore.batch.run import Workload
from rescore.config import Config
from rescore.decode.phrases import NO_SAY
from rescore.pipeline.correction.files import read_table
from rescore.pipeline.correction.rules import Rule, Table, plain
from rescore.report.records import LearnSummary, Taught
from rescore.train.domain import write_domain_model
from rescore.tuning.learning import CORRECTIONS, DISCRIMINATIVE, HISTORY, PARTS, REFERENCES
from rescore.tuning.learning.edits import entries_in
from rescore.tuning.learning.history import Entry, Merged, merged, recordings_in, write_history
from rescore.tuning.learning.learner import FEWEST_UTTERANCES, Learned, learn_parts, transcribed
from rescore.tuning.learning.vocabulary import Lessons
from rescore.tuning.tuner import Tuned
from rescore.utils.errors import UsageError
from rescore.utils.scratch import scratch_folder
from rescore.utils.writing import check_writable, is_stream, locked, write_text

logger = logging.getLogger(__name__)

_LEAST_SHARE = 0.5  # of the vocabulary that the weights were fitted on, to fit them again
_FEWEST_WORDS = 1000  # different ones, to tune on


@command(LearnOptions)
def learn(options: LearnOptions) -> LearnSummary:
    """Learns from corrected transcripts, and adds that to the config at `output`.

    The config's files are saved beside it, and keep any edits that were made to them. The
    summary's errors are from before this learning, or on held-out folds if it fitted weights.
    """
    if is_stream(options.output):
        raise UsageError("What is learned is saved beside the config, so -o must name a file.")
    with leading(options, options.device) as layout, ExitStack() as stack:
        check_writable(options.output)
        check_report(options.report)
        stack.enter_context(locked(options.output))
        folder = stack.enter_context(scratch_folder())
        earlier = Earlier(options, folder)
        workload, domain = stack.enter_context(development_set(earlier.config, layout, options))
        best, entries, fit = _passes(workload, earlier, options, folder)
        history, origin = merged(earlier.history, entries), earlier.origin

        config = best.config
        is_refitted = bool(fit and _takes_weights(fit, earlier, workload))
        if fit and is_refitted:
            # Weights for speech that the models know must not reach speech that they do not.
            is_guarded = workload.collection.seconds and (best.typical.lm_scale or 0.0) > NO_SAY
            best = with_calibration(fit.best)
            config = earlier.with_older_models(best.config)
            config = replace(config, cautious=True) if is_guarded else config
            origin = origin._replace(vocabulary=_vocabulary_of(workload))
        # Text that is nothing but the references is what the part `references` is made of.
        config = domain.with_whole_text(config) if domain.held_out else config
        lessons = Lessons(history.entries)
        config = _with_tables(config, earlier, history, lessons, fit, options, folder)
        table = read_table(config.corrections) if config.corrections else Table([])
        words = 0
        if REFERENCES in options.parts:
            config, words = _with_text(
                config, list(lessons.text(table)), earlier, fit, is_refitted, folder
            )

        files = SavedFiles(options.output, earlier.replaceable)
        lasting = files.save_all(config, earlier.lasting, options)
        files.write(lasting, earlier.comments, earlier.footer(origin, lasting))
        if {CORRECTIONS, REFERENCES} & set(options.parts):
            write_history(history.entries, beside(options.output, HISTORY))
        # A report has the scores of the models that ran.
        shown = lasting if len(lasting.models) == len(best.config.models) else best.config
        summary = LearnSummary(summary_of("learn", best, shown, workload, options))
    expected = fit.tuned.expected_errors if fit else None
    summary["tuned_wer"] = wer_with(expected, best.errors, summary)
    summary["parts"] = {
        part: {"gain": fit.gains[part].errors, "is_kept": fit.gains[part].is_kept}
        for part in PARTS
        if fit and part in fit.gains
    }
    summary["learned"] = _taught(history, earlier.table, table, words)
    return summary


def _passes(
    workload: Workload, earlier: Earlier, options: LearnOptions, folder: Path
) -> tuple[Tuned, list[Entry], Learned | None]:
    """A run with the config so far, which wrote what the user corrected; and any fit.

    A fit starts without what was learned before, which may have seen these references.
    """
    config = workload.spec.config
    if not _is_enough_to_fit(workload, earlier):
        with workload.workers() as executor:
            return *transcribed(executor, workload), None
    fresh, parts = workload.with_spec(config=without_learned(config)), set(options.parts)
    if workload.collection.seconds:  # it is searched only once, so no fold's text can steer that
        parts -= {REFERENCES}
    with fresh.workers() as executor:
        run, entries, fit = learn_parts(executor, fresh, parts, folder)
    if fresh.spec.config == config or workload.collection.seconds:
        return replace(run, config=config), entries, fit
    with workload.workers() as executor:
        return *transcribed(executor, workload), fit


def _is_enough_to_fit(workload: Workload, earlier: Earlier) -> bool:
    """Fewer utterances than the parts need may still tune a search among alternatives."""
    evaluation, collection = workload.spec.evaluation, workload.collection
    assert evaluation
    count, words = len(evaluation.references.keys() & set(collection.ids)), _vocabulary_of(workload)
    if words < _LEAST_SHARE * earlier.origin.vocabulary:
        return False
    may_tune = count > 1 and words >= _FEWEST_WORDS and not collection.seconds
    return count >= FEWEST_UTTERANCES or (
        may_tune and any(each.to_decode or not each.lattice.is_one_path for each in collection)
    )


def _vocabulary_of(workload: Workload) -> int:
    """The number of different words in the input's references."""
    evaluation, ids = workload.spec.evaluation, set(workload.collection.ids)
    assert evaluation
    references = (x for key, x in evaluation.references.items() if key in ids)
    return len({word for each in references for word in plain(each.tokens())})


def _takes_weights(fit: Learned, earlier: Earlier, workload: Workload) -> bool:
    """Whether a fit's weights replace the config's. They must suit every part that it has."""
    config = fit.best.config
    if not fit.best.is_tuned or any(not getattr(config, part) for part in earlier.weighted_parts):
        return False
    if earlier.has_edited_weights:
        logger.info("the config keeps the weights that you gave it")
        return False
    # At a scale of 0 there is no search, and so none that the phrases and the text could steer.
    # And a few transcripts may match the first pass only because they were hardly corrected.
    is_few = len(fit.best.counted) < FEWEST_UTTERANCES
    return bool(config.lm_scale or not (is_few or workload.collection[0].to_decode))


def _with_tables(
    config: Config,
    earlier: Earlier,
    history: Merged,
    lessons: Lessons,
    fit: Learned | None,
    options: LearnOptions,
    folder: Path,
) -> Config:
    """Each table has what is learned now, what was learned before, and the user's edits."""
    for part, edits in earlier.edits.items():
        fitted = getattr(fit.best.config, part) if fit else None
        if part == DISCRIMINATIVE and fitted != config.discriminative:
            fitted = None  # it suits only its own weights
        learned = edits.learned | (edits.entries_of(fitted) if fitted else {})
        if part == CORRECTIONS and part in options.parts:
            taught = entries_in(lessons.table())  # these come first, and win
            learned = taught | earlier.carried(learned, history) | taught
        if learned or edits.entries or edits.prints:
            edits.write(learned, path := folder / PARTS[part])
            config = config.overridden({part: path})
        else:
            config = config.overridden({part: None})
    return config


def _with_text(
    config: Config,
    lines: Sequence[str],
    earlier: Earlier,
    fit: Learned | None,
    is_refitted: bool,
    folder: Path,
) -> tuple[Config, int]:
    """With a model of all the corrected transcripts, unless it was found to harm, and their words.

    A share that was fitted, or set by the user, stays. Any other grows with the text.
    """
    words = sum(len(plain(line.split())) for line in lines)
    listed = [x for x in config.models if str(x).endswith(PARTS[REFERENCES])]
    is_settled = is_refitted or earlier.has_edited_weights or earlier.origin.vocabulary
    gain = fit.gains.get(REFERENCES) if fit else None
    is_out = earlier.leaves_out_text
    if gain and not earlier.has_edited_weights:  # new weights suit only the models that they had
        is_out = not gain.is_kept if is_refitted else gain.errors < 0
    if not words or (is_out and not listed):
        return (config if words else without_models(config, listed)), 0
    with write_text(text := folder / "corrected.txt") as file:
        file.writelines(f"{line}\n\n" for line in lines)
    share = write_domain_model([text], config.unit, path := folder / PARTS[REFERENCES])
    if listed and is_settled:
        config = without_models(config, listed[1:])
        models = tuple(path if x in listed else x for x in config.models)
        return replace(config, models=models), words
    return without_models(config, listed).with_model_added(path, share), words


def _recordings_replaced(history: Merged) -> int:
    """Not those of another name that only share a few utterances, such as a show's opening."""
    kept = Counter(x.recording for x in history.entries[: -len(history.added) or None])
    lost = Counter(x.recording for x in history.replaced)
    names = {x.recording for x in history.added}
    return sum(name in names or count > kept[name] for name, count in lost.items())


def _taught(history: Merged, before: Table, after: Table, words: int) -> Taught:
    def rewrites(table: Table) -> dict[str, None]:
        return dict.fromkeys(str(rule) for rule in table.rules if rule.weight is None)

    old, known = rewrites(before), set(before.phrases)
    changes, sources = Lessons(history.added).changes, {rule.heard for rule in after.rules}
    taught = {x for text in after.phrases for x in plain(text.split())}
    taught |= {x for rule in after.rules if rule.weight is None for x in plain(rule.meant)}
    left = (x for x in changes if x.source not in sources and taught.isdisjoint(x.words))
    return Taught(
        corrections=len(changes),
        left=list(dict.fromkeys(str(Rule(x.source, x.target)) for x in left if x.source)),
        recordings=len(list(recordings_in(history.entries))),
        replaced=_recordings_replaced(history),
        words=words,
        phrases=len(after.phrases),
        rules=len(after.rules),
        new_phrases=[text for text in after.phrases if text not in known],
        new_rewrites=[text for text in rewrites(after) if text not in old],
    )
