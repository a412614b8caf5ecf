"""Leads from a stretch of time, or from some events, to the user's own line and range."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from gpulens.analysis.result import Place
from gpulens.analysis.spans import Spans
from gpulens.analysis.stacks.loaded import LoadedStacks
from gpulens.analysis.stacks.user_code import user_frames
from gpulens.analysis.timeline.capture import LoadedCapture
from gpulens.analysis.timeline.cuda import Work
from gpulens.analysis.timeline.events import Events, Thread, heaviest
from gpulens.analysis.timeline.threads import up_to_each
from gpulens.analysis.timeline.vocabulary import family_of, is_operator, without_ids
from gpulens.columns import NONE, Array, intervals
from gpulens.gpu.symbol_names import qualified_name
from gpulens.report.frames import PYTHON, Frame, frame_of

_PROBES = 128
# Golden-ratio steps are used because even steps could keep hitting one phase of a loop.
_FRACTIONS = np.sort(np.arange(1, _PROBES + 1) * 0.6180339887498949 % 1)
_MAJORITY = 0.5
# These names are skipped: bare addresses, and C++ library code compiled into the user's program.
_NOT_THEIRS = ("0x", "std::", "__gnu_cxx::")


@dataclass(frozen=True)
class Probes:
    """Moments on a thread, each standing for an equal share of some cost."""

    thread: Thread
    times_ns: Array
    #: The stack id at each moment, if the probed events have stacks of their own.
    stacks: Array | None = None


def probe_spans(thread: Thread, spans: Spans) -> Probes:
    return Probes(thread, spans.time_after(_shares(spans.total_ns) + 1) - 1)


def probe_unsampled(thread: Thread, spans: Spans) -> Probes:
    """Returns probes that take no stack from the samples nearby, which are of other code."""
    times_ns = probe_spans(thread, spans).times_ns
    return Probes(thread, times_ns, np.full(len(times_ns), NONE))


def probe_code(capture: LoadedCapture, thread: Thread, spans: Spans) -> Probes:
    """Returns probes at the CPU samples inside the spans or, with none, across the spans."""
    samples = capture.events("samples", thread)
    samples = samples[spans.holds(samples.starts)]
    if not len(samples):
        return probe_spans(thread, spans)
    samples = samples[_shares(len(samples))]
    return Probes(thread, samples.starts, samples.stacks)


def probe_pauses(capture: LoadedCapture, thread: Thread, spans: Spans) -> Probes:
    """Returns probes for time off the CPU, each with the stack of the sample that follows it."""
    samples, times_ns = capture.events("samples", thread), probe_spans(thread, spans).times_ns
    stack_ids = np.append(samples.stacks, NONE)[np.searchsorted(samples.starts, times_ns)]
    return Probes(thread, times_ns, stack_ids)


def probe_calls(capture: LoadedCapture, rows: Array, weights: Array) -> Probes | None:
    return _probe(capture, rows, weights, capture.cuda.calls.stacks[rows])


def probe_work(capture: LoadedCapture, work: Work, weights: Array) -> Probes | None:
    """Returns probes at the calls that launched the work."""
    known = work.calls != NONE
    return _probe(capture, work.calls[known], weights[known], work.stacks[known])


def _probe(capture: LoadedCapture, rows: Array, weights: Array, stacks: Array) -> Probes | None:
    if not weights.sum():
        return None
    calls = capture.cuda.calls
    chosen = np.searchsorted(np.cumsum(weights), _shares(int(weights.sum())), "right")
    number = heaviest(calls.threads[rows[chosen]], np.ones(len(chosen)))
    chosen = chosen[calls.threads[rows[chosen]] == number]
    if (stacks[chosen] == NONE).all():
        is_own = (calls.threads[rows] == number) & (weights > 0)
        thread = capture.cuda.threads[number]
        if probes := _probe_samples_in(capture, thread, rows[is_own], weights[is_own]):
            return probes
    times_ns = (calls.starts[rows[chosen]] + calls.ends[rows[chosen]]) // 2
    order = np.argsort(times_ns)
    return Probes(capture.cuda.threads[number], times_ns[order], stacks[chosen][order])


def _probe_samples_in(
    capture: LoadedCapture, thread: Thread, rows: Array, weights: Array
) -> Probes | None:
    """Returns probes at the CPU samples inside the calls, in proportion to the calls' weights."""
    samples, calls = capture.events("samples", thread), capture.cuda.calls
    if not len(samples):
        return None
    starts, ends = calls.starts[rows], calls.ends[rows]
    firsts, lasts = np.searchsorted(samples.starts, [starts, ends])
    # A call draws samples by its own length, which says nothing of what it launched.
    rates = weights / np.maximum(ends - starts, 1)
    inside = np.flatnonzero(lasts > firsts)
    if not len(inside):
        return None
    counts = (lasts - firsts)[inside]
    held = np.repeat(lasts[inside] - np.cumsum(counts), counts) + np.arange(counts.sum())
    totals = np.cumsum(np.bincount(held, np.repeat(rates[inside], counts)))
    samples = samples[np.searchsorted(totals, _FRACTIONS * totals[-1], "right")]
    return Probes(thread, samples.starts, samples.stacks)


def _shares(total: int) -> Array:
    return np.asarray((_FRACTIONS * total).astype(np.int64))


class Places:
    def __init__(self, capture: LoadedCapture) -> None:
        self._capture = capture

    def of(self, probes: Probes | None) -> Place:
        if probes is None:
            return Place()
        frame = self._frame(probes) or Frame(None)
        ranges = self._around("nvtx_ranges", probes)
        operators = self._around("operators", probes)
        operators += [(name, True) for name, is_op in ranges if is_op]
        # Our own recordings hold each operator as a range too.
        ranges = [(name, is_op or name in dict(operators)) for name, is_op in ranges]
        return Place(
            file=frame.file or frame.module,
            line=frame.line,
            function=frame.function,
            range=next((name for name, is_op in reversed(ranges) if not is_op), None),
            operator=next(
                (name.rpartition("evaluate_function: ")[2] for name, _ in operators), None
            ),
        )

    def moment_at(self, place: Place, probes: Probes) -> int:
        """Returns the time of a probe near the middle that is at the place's line and range."""
        middle = len(probes.times_ns) // 2
        nearest = sorted(range(len(probes.times_ns)), key=lambda index: abs(index - middle))
        # Neighbouring probes often lie in one long wait, so only every third is tried.
        for index in nearest[::3]:
            at = slice(index, index + 1)
            stacks = None if probes.stacks is None else probes.stacks[at]
            if self._is_at(place, Probes(probes.thread, probes.times_ns[at], stacks)):
                return int(probes.times_ns[index])
        return int(probes.times_ns[middle])

    def _is_at(self, place: Place, probe: Probes) -> bool:
        if place.range and not any(
            place.range in (name, family_of(name)) for name, _ in self._around("nvtx_ranges", probe)
        ):
            return False
        return not place.function or any(
            (frame.function, frame.line) == (place.function, place.line)
            for stack, _ in self._user_stacks(probe)
            for frame in stack
        )

    def _around(self, table: str, probes: Probes) -> list[tuple[str, bool]]:
        """Returns (name, is operator) of the events open at most probes, outermost first."""
        events, times_ns = self._capture.events(table, probes.thread), probes.times_ns
        rows = _holding_any(events, times_ns)
        texts = self._capture.source.texts(events.names[rows].tolist())
        lengths_ns: dict[tuple[str, bool], Array] = defaultdict(lambda: np.zeros(len(times_ns)))
        spellings: dict[str, set[str]] = defaultdict(set)
        for row, text in zip(rows.tolist(), texts, strict=True):
            spellings[family_of(text)].add(without_ids(text))
            inside = slice(*np.searchsorted(times_ns, [events.starts[row], events.ends[row]]))
            lengths_ns[family_of(text), is_operator(text)][inside] = (
                events.ends[row] - events.starts[row]
            )
        usual = {
            key: ns[ns > 0].mean() for key, ns in lengths_ns.items() if (ns > 0).mean() > _MAJORITY
        }
        return [
            (min(spellings[family]) if len(spellings[family]) == 1 else family, is_op)
            for family, is_op in sorted(usual, key=lambda key: -usual[key])
            if not family.startswith("ProfilerStep")
        ]

    def _frame(self, probes: Probes) -> Frame | None:
        """Returns the busiest line of the innermost function that holds most of the probes."""
        lines: dict[tuple[str | None, str | None], Counter[Frame]] = defaultdict(Counter)
        depths: dict[tuple[str | None, str | None], int] = defaultdict(int)
        for stack, count in self._user_stacks(probes):
            # Go from the outermost frame, so that a recursive function keeps its innermost line.
            frames = {(f.file, f.function): f for f in reversed(stack)}
            for depth, (function, frame) in enumerate(frames.items()):
                lines[function][frame] += count
                depths[function] = max(depths[function], depth)
        maximum = max((counter.total() for counter in lines.values()), default=0)
        if maximum < _MAJORITY * _MAJORITY * len(probes.times_ns) or not maximum:
            return None
        usual = [function for function in lines if lines[function].total() > _MAJORITY * maximum]
        return lines[max(usual, key=depths.__getitem__)].most_common(1)[0][0]

    def lines_of(self, probes: Probes | None) -> Counter[Frame]:
        """Returns how many probes are at each of the user's lines, or at an empty frame."""
        lines: Counter[Frame] = Counter()
        for stack, count in self._user_stacks(probes) if probes else ():
            lines[stack[0] if stack else Frame(None)] += count
        # Some captures have stacks only inside operators, and those stand for the time between.
        if lines[Frame(None)] <= (1 - _MAJORITY * _MAJORITY) * lines.total():
            del lines[Frame(None)]
        return lines or Counter([Frame(None)])

    def _user_stacks(self, probes: Probes) -> Iterable[tuple[list[Frame], int]]:
        traced = self._capture.events("python_calls", probes.thread)
        if probes.stacks is None and len(traced):
            stacks, leaves = LoadedStacks.of_chains(self._calls_around(traced, probes.times_ns))
            counts = np.ones(len(leaves), np.int64)
        elif self._capture.stacks:
            stack_ids, counts = np.unique(self._stack_ids(probes), return_counts=True)
            stacks, leaves = self._capture.stacks.only(stack_ids)
        else:
            return []
        return zip(self._user_frames(stacks, leaves), counts.tolist(), strict=True)

    def _calls_around(self, calls: Events, times_ns: Array) -> list[list[Frame]]:
        """Returns the stack at each time, built from the traced Python calls open at it."""
        calls = calls[_holding_any(calls, times_ns)]
        calls = calls[np.lexsort((-calls.ends, calls.starts))]
        frames = list(map(frame_of, self._capture.source.texts(calls.names.tolist())))
        is_open = (calls.starts <= times_ns[:, None]) & (times_ns[:, None] < calls.ends)
        return [list(compress(frames, row)) for row in is_open.tolist()]

    def _user_frames(self, stacks: LoadedStacks, leaves: Array) -> Iterator[list[Frame]]:
        """Yields each stack's user frames, innermost first, or library frames if it has none."""
        nodes, is_library = user_frames(stacks, self._capture.user_code)
        for leaf in leaves.tolist():
            frames, place = [], leaf
            while place != NONE and nodes[place] != NONE and is_library[place] == is_library[leaf]:
                frames.append(stacks.frame_of(nodes[place]))
                place = stacks.tree.parents[nodes[place]]
            named = (f if f.language == PYTHON else _plainly_named(f) for f in frames)
            yield [frame for frame in named if not (frame.function or "0x").startswith(_NOT_THEIRS)]

    def _stack_ids(self, probes: Probes) -> Array:
        capture, thread, times_ns = self._capture, probes.thread, probes.times_ns
        operators, samples = (capture.events(table, thread) for table in ("operators", "samples"))
        # An operator's stack comes first, since a backward one leads to the forward line.
        sources = [_stacks_around(operators, times_ns)]
        sources += [] if probes.stacks is None else [probes.stacks]
        sources.append(_stacks_around(capture.calls(thread), times_ns))
        sources.append(_stacks_around(capture.events("os_calls", thread), times_ns))
        if probes.stacks is None:
            sources.append(_stacks_around(up_to_each(samples, bounded=True), times_ns))
        found = sources[0]
        for stack_ids in sources[1:]:
            found = np.where(found == NONE, stack_ids, found)
        return found


def _plainly_named(frame: Frame) -> Frame:
    return frame._replace(function=frame.function and qualified_name(frame.function))


def _stacks_around(events: Events, times_ns: Array) -> Array:
    rows = _holding_any(events, times_ns)
    events = events[rows[events.stacks[rows] != NONE]]
    events = events[np.lexsort((-events.ends, events.starts))]
    around = intervals.enclosing(events.starts, events.ends, times_ns, times_ns + 1)
    return np.asarray(np.append(events.stacks, NONE)[around])


def _holding_any(events: Events, times_ns: Array) -> Array:
    if len(events) <= _PROBES:
        return np.flatnonzero(
            np.searchsorted(times_ns, events.starts) < np.searchsorted(times_ns, events.ends)
        )
    begun = np.searchsorted(events.starts, times_ns, "right")
    stretches = zip([0, *begun[:-1].tolist()], begun.tolist(), times_ns.tolist(), strict=False)
    rows = [first + np.flatnonzero(events.ends[first:last] > ns) for first, last, ns in stretches]
    return np.concatenate([np.zeros(0, np.intp), *rows])
