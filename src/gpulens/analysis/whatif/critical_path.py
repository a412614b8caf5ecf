"""Splits the chain of edges that sets a step's length, by kind and by the user's line."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpulens.analysis.spans import NEVER, Spans
from gpulens.analysis.timeline.events import groups
from gpulens.analysis.timeline.places import Places, Probes, probe_code, probe_spans, probe_work
from gpulens.analysis.timeline.vocabulary import OWN_CODE, Doing, Part, label_of
from gpulens.analysis.whatif.graph import Role
from gpulens.analysis.whatif.model import Model
from gpulens.analysis.whatif.predictor import Predictor
from gpulens.analysis.whatif.results import PathPart
from gpulens.analysis.whatif.scenario import HOST_ROLES, Scenario
from gpulens.columns import NONE, Array
from gpulens.gpu.categories import OTHER, all_categories, category_label
from gpulens.report.frames import Frame

_Piece = tuple[str, float, Probes | None]


class CriticalPath:
    """The longest chain of edges or, where a floor sets the length instead, that floor's work."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, graph, edges = scenario, scenario.model.graph, scenario.edges
        chain_ns, times_ns, lags_ns = scenario.replay()
        floor = scenario.highest_floor(lags_ns)
        # Workers that starve the thread today set the pace, though the chain is as long.
        is_binding = floor.length_ns >= max((1 + floor.tolerance) * chain_ns, 1)
        self.floor = floor if is_binding else None
        #: The edges on the path, in their order, and the time that each edge has on it.
        self.rows = np.zeros(0, np.intp)
        self.times_ns = np.zeros(len(lags_ns))
        if not self.floor:
            rows = graph.critical_edges(times_ns, lags_ns, scenario.is_kept, scenario.model.end)
            self.rows = rows[::-1]
            starts_ns = np.maximum(times_ns[edges.sources[rows]], graph.start_ns)
            self.times_ns[rows] = times_ns[edges.targets[rows]] - starts_ns
        elif floor.is_part is not None:
            rows = np.flatnonzero(floor.is_part)
            self.rows = rows[np.argsort(graph.measured_ns[edges.targets[rows]], kind="stable")]
            # Work that nothing waits for has lost its lag, and still takes its time.
            runs_ns = np.maximum(edges.lags_ns / scenario.factors, 1)
            own_ns = np.where(edges.roles == Role.RUN, runs_ns, lags_ns)
            self.times_ns[rows] = own_ns[rows] * floor.length_ns / max(own_ns[rows].sum(), 1)

    @property
    def workers_ns(self) -> int:
        """The length that a loader's workers set, or 0 where they set none."""
        return self.floor.length_ns if self.floor and self.floor.is_part is None else 0


def path_parts(predictor: Predictor, path: CriticalPath) -> list[PathPart]:
    scenario, on_path_ns = path.scenario, path.times_ns
    gaps_ns = on_path_ns[~np.isin(scenario.edges.roles, (*HOST_ROLES, Role.RUN))].sum()
    pieces = [*_work(scenario, on_path_ns), *_host(scenario, on_path_ns)]
    pieces += [("starting GPU work", gaps_ns, None), ("loader workers", path.workers_ns, None)]
    places, totals_ns = Places(scenario.model.timeline.capture), Counter[tuple[str, Frame]]()
    for kind, length_ns, probes in pieces:
        lines = places.lines_of(probes)
        for frame, count in lines.items():
            totals_ns[kind, frame] += round(length_ns * count / lines.total())
    return [
        PathPart(
            kind,
            predictor.per_step_ns(ns),
            ns / totals_ns.total(),
            file=frame.file or frame.module,
            line=frame.line,
            function=frame.function,
        )
        for (kind, frame), ns in totals_ns.most_common()
        if ns > 0
    ]


class Leg(NamedTuple):
    """A stretch of the critical path on one thread or GPU, at the times that were measured."""

    start_ns: int
    end_ns: int
    process_id: int
    #: One of these two is NONE.
    tid: int
    device_id: int
    stream: int


def path_legs(scenario: Scenario) -> list[Leg]:
    """Returns where the critical path runs, in its order."""
    model, edges = scenario.model, scenario.edges
    path = CriticalPath(scenario)
    legs = _loading_legs(model) if path.workers_ns else []
    for edge in path.rows[np.isin(edges.roles[path.rows], (*HOST_ROLES, Role.RUN))].tolist():
        process, owner = model.processes[edges.processes[edge]], edges.owners[edge]
        end_ns = int(model.graph.measured_ns[edges.targets[edge]]) + process.offset_ns
        start_ns = max(end_ns - int(edges.lags_ns[edge]), model.graph.start_ns + process.offset_ns)
        thread, work = process.threads[0], process.work
        if edges.roles[edge] != Role.RUN:
            where = process.threads[process.chain.threads[owner]].tid, NONE, NONE
        elif work.devices[owner] == NONE:
            where = thread.tid, NONE, NONE
        else:
            where = NONE, int(work.devices[owner]), int(work.streams[owner])
        leg = Leg(min(start_ns, end_ns), end_ns, thread.process_id, *where)
        # What lies between the edges of a floor is off the path.
        if legs and legs[-1][2:] == leg[2:] and not (path.floor and start_ns > legs[-1].end_ns):
            leg = leg._replace(start_ns=legs.pop().start_ns)
        legs.append(leg)
    return legs


def _loading_legs(model: Model) -> list[Leg]:
    """A loader's workers are not replayed, so their legs are where the thread takes a batch."""
    thread = model.timeline.thread
    assert thread
    loading = model.timeline.threads.split(thread, model.launched).get(Doing.DATA_LOADER, NEVER)
    return [
        Leg(start_ns, end_ns, thread.process_id, thread.tid, NONE, NONE)
        for start_ns, end_ns in zip(loading.starts.tolist(), loading.ends.tolist(), strict=True)
    ]


def _work(scenario: Scenario, on_path_ns: Array) -> Iterator[_Piece]:
    edges, capture = scenario.edges, scenario.model.timeline.capture
    for index, process in enumerate(scenario.model.processes):
        rows = np.flatnonzero(
            (edges.roles == Role.RUN) & (edges.processes == index) & (on_path_ns > 0)
        )
        work, weights = process.work[edges.owners[rows]], on_path_ns[rows].astype(np.int64)
        for key, at in groups(
            np.where(work.categories == NONE, NONE - work.parts, work.categories)
        ).items():
            if key >= 0:
                category = all_categories()[key]
                kind = "other kernels" if category == OTHER else category_label(category)
            else:
                kind = {Part.COMPUTE: "graphs", Part.MEMORY: "copies"}.get(
                    Part(NONE - key), "communication"
                )
            yield kind, weights[at].sum(), probe_work(capture, work[at], weights[at])


def _host(scenario: Scenario, on_path_ns: Array) -> Iterator[_Piece]:
    timeline = scenario.model.timeline
    for thread, rows, starts, ends in scenario.host_edges():
        is_on_path = on_path_ns[rows] > 0
        rows, starts, ends = rows[is_on_path], starts[is_on_path], ends[is_on_path]
        spans = Spans.of(starts, ends) - scenario.removed[thread]
        # An edge that a change has shortened keeps the shares of what is left of it.
        scales = on_path_ns[rows] / np.maximum(spans.overlap_ns(starts, ends), 1)
        for doing, own in timeline.threads.split(thread, spans).items():
            probes = (
                probe_code(timeline.capture, thread, own)
                if doing in OWN_CODE
                else probe_spans(thread, own)
            )
            yield label_of(doing.key), (own.overlap_ns(starts, ends) * scales).sum(), probes
