"""A model's edges with changes made to them, and the step time that follows."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpulens.analysis.spans import NEVER, Spans
from gpulens.analysis.timeline.events import Thread, groups
from gpulens.analysis.timeline.vocabulary import Doing
from gpulens.analysis.whatif.graph import Role
from gpulens.analysis.whatif.model import Model
from gpulens.analysis.whatif.process import Process
from gpulens.columns import Array

HOST_ROLES = (Role.CODE, Role.CALL, Role.WAIT)
#: Gives a mask over a process's work, or over the events of its chain.
Choice = Callable[[Process], Array]
# The chain leaves out delays that nothing explains, so the thread's time may top it by a little.
_THREAD_TOLERANCE = 0.01


class Floor(NamedTuple):
    """A length that all the steps together cannot go below, whatever waits for what."""

    reason: str
    length_ns: int
    #: A mask of the edges that take this long. A loader's workers have no edges.
    is_part: Array | None = None
    #: The share by which it must top the longest chain to be the critical path.
    tolerance: float = 0


class Scenario:
    def __init__(self, model: Model) -> None:
        self.model, self.edges = model, model.graph.all_edges
        self.is_kept = np.ones(len(self.edges.roles), bool)
        self.factors = np.ones(len(self.edges.roles))
        self.limits_ns = self.edges.lags_ns.copy()
        #: Each thread's time that is gone, and that which is shorter by a factor.
        self.removed: dict[Thread, Spans] = defaultdict(lambda: NEVER)
        self.shortened: list[tuple[Thread, Spans, float]] = []
        self.floors: list[Floor] = []
        self.assumptions: list[str] = []

    def chosen(self, roles: tuple[Role, ...], choice: Choice) -> Array:
        """Returns a mask of the edges with these roles whose owners are chosen."""
        found = np.isin(self.edges.roles, roles)
        for index, process in enumerate(self.model.processes):
            rows = np.flatnonzero(found & (self.edges.processes == index))
            found[rows] = choice(process)[self.edges.owners[rows]]
        return found

    def limit(self, is_chosen: Array, max_ns: int) -> None:
        self.limits_ns[is_chosen] = np.minimum(self.limits_ns[is_chosen], max_ns)

    def time_doing(self, *wanted: Doing) -> Iterator[tuple[Thread, Spans]]:
        for thread, _, starts, ends in self.host_edges():
            split = self.model.timeline.threads.split(thread, Spans.of(starts, ends))
            yield thread, Spans.union(split.get(doing, NEVER) for doing in wanted)

    def host_edges(self) -> Iterator[tuple[Thread, Array, Array, Array]]:
        """Yields each thread's edges, with the time on its own clock that each stands for."""
        edges = self.edges
        for index, process in enumerate(self.model.processes):
            rows = np.flatnonzero(np.isin(edges.roles, HOST_ROLES) & (edges.processes == index))
            ends = self.model.graph.measured_ns[edges.targets[rows]] + process.offset_ns
            for number, at in groups(process.chain.threads[edges.owners[rows]]).items():
                yield (
                    process.threads[number],
                    rows[at],
                    ends[at] - edges.lags_ns[rows[at]],
                    ends[at],
                )

    def lags_ns(self) -> Array:
        lags_ns = self.edges.lags_ns.astype(float)
        for thread, rows, starts, ends in (
            self.host_edges() if self.removed or self.shortened else ()
        ):
            gone = self.removed[thread]
            lags_ns[rows] -= gone.overlap_ns(starts, ends)
            for _, spans, factor in (one for one in self.shortened if one[0] == thread):
                lags_ns[rows] -= (spans - gone).overlap_ns(starts, ends) * (1 - 1 / factor)
                gone |= spans
        is_limited = self.limits_ns < self.edges.lags_ns
        lags_ns = np.where(is_limited, np.minimum(lags_ns, self.limits_ns), lags_ns)
        return np.asarray(np.rint(lags_ns / self.factors).astype(np.int64))

    def replay(self) -> tuple[int, Array, Array]:
        """Returns the length of the longest chain, the time of each moment, and each edge's lag."""
        model, lags_ns = self.model, self.lags_ns()
        times_ns = model.graph.replay(lags_ns, self.is_kept)
        return int(times_ns[model.end]) - model.graph.start_ns, times_ns, lags_ns

    def length_ns(self) -> int:
        """Returns the length of all the steps."""
        chain_ns, _, lags_ns = self.replay()
        return max(chain_ns, self.highest_floor(lags_ns).length_ns)

    def highest_floor(self, lags_ns: Array) -> Floor:
        floors = [*map(self._sped_up, self.floors), self._thread_floor(lags_ns)]
        return max(floors, key=lambda floor: floor.length_ns)

    def _sped_up(self, floor: Floor) -> Floor:
        if floor.is_part is None or not (weights := self.edges.lags_ns[floor.is_part]).any():
            return floor
        share = np.average(1 / self.factors[floor.is_part], weights=weights)
        # The rest of a collective's time is spent waiting for other ranks.
        moving_ns = min(int(weights.sum()), floor.length_ns)
        return floor._replace(length_ns=floor.length_ns + round(moving_ns * (share - 1)))

    def _thread_floor(self, lags_ns: Array) -> Floor:
        # A thread that starts with a lead could hide its own time in a few steps, and not for long.
        model, edges = self.model, self.edges
        is_own = self.chosen((Role.CALL,), lambda one: ~one.chain.can_block) | (
            edges.roles == Role.CODE
        )
        ends_ns = model.graph.measured_ns[edges.targets]
        is_own &= (edges.processes == 0) & model.launched.holds(ends_ns - 1)
        unchanged_ns = max(int(edges.lags_ns[is_own].sum()), model.done.total_ns)
        own_ns = int(lags_ns[is_own].sum() * (model.done.total_ns / unchanged_ns))
        reason = "The thread's own code and calls alone take that long."
        return Floor(reason, own_ns, is_own, _THREAD_TOLERANCE)
