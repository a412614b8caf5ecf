"""Chooses what two captures can fairly be compared by, and gives the verdict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpulens.analysis.diff.changes import Pair, call_changes, host_changes
from gpulens.analysis.diff.counters import compare_counters
from gpulens.analysis.diff.measures import Measures
from gpulens.analysis.diff.noise import (
    ASSUMED_NOISE,
    MIN_VALUES,
    Shift,
    mean_shift,
    shift_between_best_runs,
    shift_between_runs,
    trimmed_shift,
)
from gpulens.analysis.diff.places import placed
from gpulens.analysis.diff.results import (
    Basis,
    CategoryChange,
    Change,
    Diff,
    ModuleChange,
    Side,
    Verdict,
)
from gpulens.analysis.kernels.kernel import has_metrics
from gpulens.analysis.scope import Scope
from gpulens.analysis.timeline.capture import LoadedCapture
from gpulens.analysis.timeline.device_timeline import DeviceTimeline, find_timelines, main_timelines
from gpulens.analysis.timeline.stretches import stretches
from gpulens.analysis.timeline.vocabulary import OWN_CODE, Doing
from gpulens.columns import Array
from gpulens.errors import GpulensError
from gpulens.gpu.categories import all_categories
from gpulens.report.store import Store
from gpulens.wording import duration_text, listed, percent_text

DEFAULT_THRESHOLD_PERCENT = 2.0
_MAX_PLACES = 5
_CUT_NOTE = "Of a capture with millions of events, only a stretch in the middle is compared."
# Steps found in different ways count as the same if they hold about as many calls.
_LIKE_STEPS = 1.5
_LIKE_COUNTS = 1.1
_MAX_UNSHARED = 0.5
_OUTLIER, _UNDISTURBED_QUANTILE = 1.2, 0.1


def compare(
    old: Sequence[Store],
    new: Sequence[Store],
    step: str | None = None,
    threshold_percent: float = DEFAULT_THRESHOLD_PERCENT,
    user_code: Sequence[str] = (),
) -> Diff:
    """Compares one or more runs on each side."""
    if not 0 <= threshold_percent < math.inf:
        raise GpulensError(f"The threshold is {threshold_percent}. Give a percentage, such as 2.")
    if all(map(has_metrics, (*old, *new))):
        diff = compare_counters(old, new, threshold_percent / 100)
        return replace(diff, notes=[*_other_gpus(old, new), *diff.notes])
    for store in (*old, *new):
        if has_metrics(store) and not store.manifest.row_count("api_calls"):
            raise GpulensError(
                f"{store.shown_path} has counters and no timeline, and another capture has no "
                "counters. Compare two timelines, or two reports of counters."
            )
    pieces = {store: stretches(store, Scope(), 1 / len((*old, *new))) for store in (*old, *new)}
    is_cut = any(len(own) > 1 for own in pieces.values())

    def timelines_of(store: Store) -> list[DeviceTimeline]:
        part, seams = pieces[store][len(pieces[store]) // 2]
        return main_timelines(find_timelines(LoadedCapture(store, part, user_code, seams), step))

    old_runs, new_runs = (list(map(timelines_of, side)) for side in (old, new))
    if obstacle := _obstacle(list(zip((*old, *new), old_runs + new_runs, strict=True))):
        old_side, new_side = (Side(side[0].shown_path, None, 0, False) for side in (old, new))
        verdict: Verdict = "inconclusive" if any(old_runs + new_runs) else "same"
        return Diff(verdict, obstacle, None, None, "capture", old_side, new_side, [], 0, [])
    basis, pair = _pair(old_runs, new_runs, threshold_percent / 100)
    old_ns = max(float(pair.old.durations_ns.mean()), 1)
    pace = _pace(pair, old_ns)
    by_key = call_changes(pair)
    found: list[tuple[str | Doing, Change]] = [(key, one) for key, one in by_key.items() if one]
    # With no GPU, operators run inside the thread's own time, and would be counted twice.
    if pace.exceeds(pair.threshold * old_ns):
        has_operators = not pair.new.timelines[0].is_gpu and bool(found)
        found += [row for row in host_changes(pair) if not has_operators or row[0] not in OWN_CODE]
    found.sort(key=lambda item: (-abs(item[1].change_ns), item[1].name))
    changes = [
        placed(change, key, pair) if index < _MAX_PLACES else change
        for index, (key, change) in enumerate(found)
    ]
    sides = _side(old[0], pair.old, 1), _side(new[0], pair.new, pair.scale)
    verdict, deciding, summary = _judge(basis, pair, pace, changes, sides)
    is_unit_unsure = basis == "capture" or pair.unit == "round"
    if verdict != "inconclusive" and is_unit_unsure and _unshared_share(pair) > _MAX_UNSHARED:
        # As with counters, a gate still fails on the time alone.
        verdict = verdict if verdict == "slower" else "inconclusive"
        summary += " Most of their calls differ, so the captures may hold different work."
    if is_cut and basis == "capture":
        verdict = "inconclusive"
        summary = "The captures are too long to compare whole, and have no common steps."
    return Diff(
        verdict,
        summary,
        100 * deciding.amount / old_ns,
        100 * deciding.noise / old_ns,
        basis,
        *sides,
        changes,
        sum(change is None for change in by_key.values()),
        [*_other_gpus(old, new), *_notes(basis, pair, sides), *[_CUT_NOTE] * is_cut],
        _category_changes(pair),
        _module_changes(pair),
        sides[1].time_ns - sides[0].time_ns - sum(change.change_ns for change in changes),
        pair.unit,
    )


def _other_gpus(old: Sequence[Store], new: Sequence[Store]) -> list[str]:
    query = """SELECT DISTINCT name FROM devices
        WHERE name NOT NULL AND device_id IN (SELECT device_id FROM stored.kernels)"""
    before, now = (
        sorted({n for store in side for (n,) in store.rows(query)}) for side in (old, new)
    )
    if not before or not now or before == now:
        return []
    return [f"The GPUs differ: {listed(before)} in the old, and {listed(now)} in the new."]


def _module_changes(pair: Pair) -> list[ModuleChange]:
    old, new = pair.old.modules_ns(), pair.new.modules_ns()
    if not old or not new:
        return []
    found = [ModuleChange(name, old[name], round(new[name] / pair.scale)) for name in old | new]
    return sorted(found, key=lambda change: (-abs(change.new_ns - change.old_ns), change.module))


def _category_changes(pair: Pair) -> list[CategoryChange]:
    sides_ns = pair.old.categories_ns(), pair.new.categories_ns() / pair.scale
    found = [
        CategoryChange(name, round(old_ns), round(new_ns))
        for name, old_ns, new_ns in zip(
            all_categories(), *(each.tolist() for each in sides_ns), strict=True
        )
        if old_ns or new_ns
    ]
    return sorted(found, key=lambda change: -abs(change.new_ns - change.old_ns))


def _obstacle(sides: list[tuple[Store, list[DeviceTimeline]]]) -> str | None:
    for store, timelines in sides:
        if not timelines:
            return f"{store.shown_path} has no GPU or CPU events to compare."
    without = [store.shown_path for store, timelines in sides if not timelines[0].is_gpu]
    is_mixed = 0 < len(without) < len(sides)
    return f"{without[0]} has no GPU work, and the other capture has." if is_mixed else None


def _pair(
    old_runs: list[list[DeviceTimeline]], new_runs: list[list[DeviceTimeline]], threshold: float
) -> tuple[Basis, Pair]:
    old, new = ([each for run in runs for each in run] for runs in (old_runs, new_runs))
    of_old, of_new = (
        [number for number, run in enumerate(runs) for _ in run] for runs in (old_runs, new_runs)
    )
    for from_kernels in (False, True):
        old_steps, new_steps = (
            [
                timeline.steps_from_kernels if from_kernels else timeline.steps
                for timeline in timelines
            ]
            for timelines in (old, new)
        )
        if not (old_steps[0] and new_steps[0] and all(old_steps + new_steps)):
            continue
        pair = Pair(
            Measures(old, old_steps, of_old), Measures(new, new_steps, of_new), 1, threshold
        )
        are_marked_alike = old_steps[0].name is not None and old_steps[0].name == new_steps[0].name
        ratio = np.median(ratios) if len(ratios := _count_ratios(pair)) else 1
        is_alike = 1 / _LIKE_STEPS < ratio < _LIKE_STEPS or old_steps[0].count == new_steps[0].count
        if are_marked_alike or is_alike:
            return "step", pair
    pair = Pair(
        Measures(old, [None] * len(old), of_old),
        Measures(new, [None] * len(new), of_new),
        1,
        threshold,
    )
    if len(ratios := _count_ratios(pair)):
        scale = float(np.median(ratios))
        is_like = abs(np.log(ratios / scale)) < math.log(_LIKE_COUNTS)
        if scale != 1 and is_like.sum() >= 0.9 * len(pair.old.series | pair.new.series):
            return "equal work", replace(pair, scale=scale)
    return "capture", pair


def _count_ratios(pair: Pair) -> np.ndarray:
    shared = [key for key in pair.old.series if key in pair.new.series]
    return np.array([pair.new.calls(key) / pair.old.calls(key) for key in shared])


def _unshared_share(pair: Pair) -> float:
    """Returns the share of the time in calls that only one side has."""
    times_ns = [
        (int(series.durations_ns.sum()), key in other.series)
        for side, other in ((pair.old, pair.new), (pair.new, pair.old))
        for key, series in side.series.items()
        # Copies have the same names in every program.
        if series.category != "memory"
    ]
    unshared_ns = sum(time_ns for time_ns, is_shared in times_ns if not is_shared)
    return unshared_ns / max(sum(time_ns for time_ns, _ in times_ns), 1)


def _pace(pair: Pair, old_ns: float) -> Shift:
    """Returns the shift in mean step time, or in trimmed mean where outliers obscure it."""
    min_ns = pair.threshold * old_ns
    if pair.has_runs:
        means, fastest = (
            (
                pair.old.by_run(pair.old.durations_ns, summary),
                pair.new.by_run(pair.new.durations_ns, summary) / pair.scale,
            )
            for summary in (np.mean, _undisturbed)
        )
        whole, usual = shift_between_runs(*means), shift_between_runs(*fastest)
        if not usual.exceeds(min_ns) and min(map(len, fastest)) >= MIN_VALUES:
            best = shift_between_best_runs(*fastest)
            if best.exceeds(min_ns) and not whole.exceeds(min_ns):
                return best
    else:
        times_ns = pair.old.paces_ns, pair.new.paces_ns / pair.scale
        whole, usual = mean_shift(*times_ns), trimmed_shift(*times_ns)
    if whole.exceeds(min_ns):
        return whole
    if usual.exceeds(min_ns) and usual.amount * whole.amount > 0:
        return usual
    is_level = max(abs(usual.amount), usual.noise / 2) < min_ns <= abs(whole.amount)
    return usual if is_level else whole


def _undisturbed(durations_ns: Array) -> float:
    """Other work on the machine only ever adds time, so a run's faster steps vary least."""
    return float(np.quantile(durations_ns, _UNDISTURBED_QUANTILE))


def _judge(
    basis: Basis, pair: Pair, pace: Shift, changes: list[Change], sides: tuple[Side, Side]
) -> tuple[Verdict, Shift, str]:
    old, new = sides
    min_ns, old_ns = pair.threshold * old.time_ns, max(old.time_ns, 1)
    subjects = {"step": f"A {pair.unit}", "equal work": "The same work"}
    subject = subjects.get(basis, "The steady state")
    takes = f"{subject} takes {duration_text(new.time_ns)} against {duration_text(old.time_ns)}"
    is_trimmed = abs(new.time_ns - old.time_ns - pace.amount) > 1 + 1e-6 * old_ns
    trimming = f" without stray {pair.unit}s" * is_trimmed
    takes += f" ({pace.amount / old_ns:+.1%}{trimming}, with noise of "
    takes += f"{percent_text(pace.noise / old_ns)})"
    if old.timed_by_events != new.timed_by_events:
        return "inconclusive", pace, f"{takes}, but only one capture was timed by CUDA events."
    # Only the calls' speed is used here, since their number may depend on where a capture was cut.
    speed_ns = sum(one.from_speed_ns for one in changes if one.category in ("compute", "memory"))
    calls_ns = sum(one.from_calls_ns for one in changes)
    if pace.exceeds(min_ns):
        if basis == "capture" and calls_ns / pace.amount > 0.5:
            return (
                "inconclusive",
                pace,
                f"{takes}, but the captures hold different amounts of work.",
            )
        return "slower" if pace.amount > 0 else "faster", pace, f"{takes}."
    is_level = abs(pace.amount) < min_ns or not pace.amount
    if speed_ns and abs(speed_ns) >= min_ns and (is_level or speed_ns * pace.amount > 0):
        verdict: Verdict = "slower" if speed_ns > 0 else "faster"
        summary = f"{takes}, and its calls on the GPU are {duration_text(abs(speed_ns))} {verdict}"
        return verdict, Shift(speed_ns, 0), f"{summary} ({speed_ns / old_ns:+.1%})."
    return "same" if is_level else "inconclusive", pace, f"{takes}."


def _side(store: Store, measures: Measures, scale: float) -> Side:
    steps, times_ns = measures.steps[0], measures.durations_ns / scale
    # One GPU stands for each run, since the others take the same steps.
    counts = [len(each.durations_ns) if each else 1 for each in measures.steps]
    is_first = np.diff(measures.runs, prepend=-1) > 0
    own_ns = times_ns[np.repeat(is_first, counts)]
    median_ns = float(np.median(own_ns))
    outliers_ns = np.sort(own_ns[own_ns > _OUTLIER * median_ns])[::-1]
    return Side(
        store.shown_path,
        (steps.count if measures.run_count == 1 else len(own_ns)) if steps else None,
        round(float(times_ns.mean())),
        any(timeline.is_timed_by_events for timeline in measures.timelines),
        round(median_ns) if steps else None,
        list(map(round, outliers_ns.tolist())) if steps else [],
        list(map(round, measures.by_run(times_ns).tolist())) if measures.run_count > 1 else [],
    )


def _notes(basis: Basis, pair: Pair, sides: tuple[Side, Side]) -> Iterator[str]:
    if basis == "equal work":
        yield f"The new capture has {pair.scale:.3g} times the calls, so its figures are scaled."
    if pair.unit == "round":
        yield "A round is a repeat of the kernels, and may be a layer. Name a step with --step."
    if basis != "step":
        yield "No common steps were found. Mark them with an NVTX range, and name it with --step."
    if pair.has_runs:
        if pair.old.run_count + pair.new.run_count <= MIN_VALUES:
            yield f"With so few runs the noise is taken as at least {ASSUMED_NOISE:.0%}."
    elif min(len(pair.old.paces_ns), len(pair.new.paces_ns)) < MIN_VALUES:
        yield f"With under three steps the noise is unknown, and taken as {ASSUMED_NOISE:.0%}."
    if (old := pair.old.runs.count(0)) != (new := pair.new.runs.count(0)):
        yield f"The number of GPUs went from {old:,} to {new:,}. Figures are for one GPU."
    for side in sides:
        if side.timed_by_events:
            yield f"{side.file} was timed by CUDA events, which include the delay of each launch."
