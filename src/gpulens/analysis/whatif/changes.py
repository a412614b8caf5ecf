"""What taking out each finding's cause, or making something faster, does to a scenario."""

import fnmatch
import re
from collections.abc import Callable
from functools import partial

import numpy as np

from gpulens.analysis.spans import Spans
from gpulens.analysis.timeline.cuda import Trait
from gpulens.analysis.timeline.events import groups
from gpulens.analysis.timeline.vocabulary import LOADING_CODE, OWN_CODE, Doing, Part, kernel_label
from gpulens.analysis.whatif.graph import Role
from gpulens.analysis.whatif.levelling import level_ranks
from gpulens.analysis.whatif.process import Process
from gpulens.analysis.whatif.scenario import Choice, Floor, Scenario
from gpulens.columns import NONE, Array
from gpulens.errors import GpulensError
from gpulens.gpu.categories import all_categories

# A longer stretch of code between two launches probably does more than launch.
_MAX_CAPTURED_GAP_NS = 1_000_000
_NODE_GAP_NS, _ASYNC_CALL_NS = 2_000, 5_000
_MAX_TINY_COPY_BYTES = 64 * 1024


def _remove(what: str, *doings: Doing) -> Callable[[Scenario], str]:
    def change(scenario: Scenario) -> str:
        for thread, spans in scenario.time_doing(*doings):
            scenario.removed[thread] |= spans
        return f"{what} takes no time."

    return change


def _calls_doing(scenario: Scenario, doing: Doing) -> Choice:
    doings = np.append(scenario.model.timeline.capture.cuda.calls.doing, NONE)
    return lambda process: np.asarray(doings[process.chain.calls] == doing)


def _launching(choice: Choice) -> Choice:
    """Turns a choice of work into one of the calls that launch it."""
    return lambda one: (
        np.isin(one.chain.calls, one.work.calls[choice(one)]) & (one.chain.calls != NONE)
    )


def _stop_waiting(scenario: Scenario, calls: Choice, call_ns: int) -> None:
    scenario.is_kept &= ~scenario.chosen((Role.WAIT,), calls)
    scenario.limit(scenario.chosen((Role.CALL,), calls), call_ns)


def _no_syncs(scenario: Scenario) -> str:
    _stop_waiting(scenario, _calls_doing(scenario, Doing.SYNCHRONIZATION), 0)
    # Reading a result waits for it too.
    reading = _launching(lambda process: process.work.has(Trait.TO_HOST))
    _stop_waiting(scenario, reading, _ASYNC_CALL_NS)
    return "The thread never waits for the GPU, and needs none of those results to go on."


def _no_allocations(scenario: Scenario) -> str:
    _stop_waiting(scenario, _calls_doing(scenario, Doing.ALLOCATION), 0)
    return _remove("Allocating and freeing memory", Doing.ALLOCATION)(scenario)


def _in_graphs(scenario: Scenario) -> str:
    def is_node(process: Process) -> Array:
        return np.asarray((process.work.devices != NONE) & ~process.work.has(Trait.PAGEABLE))

    def follows_a_launch(process: Process) -> Array:
        chain = process.chain
        is_launch = _launching(is_node)(process) & (
            _calls_doing(scenario, Doing.LAUNCH)(process) | ~chain.can_block
        )
        is_near = chain.starts[1:] - chain.ends[:-1] <= _MAX_CAPTURED_GAP_NS
        return np.append(False, is_launch[1:] & is_launch[:-1] & is_near)

    def is_captured(process: Process) -> Array:
        return np.isin(process.work.calls, process.chain.calls[follows_a_launch(process)])

    is_chosen = scenario.chosen((Role.CODE, Role.CALL), follows_a_launch)
    doing = dict(scenario.time_doing(*OWN_CODE, Doing.LAUNCH, Doing.COPY))
    for thread, rows, starts, ends in scenario.host_edges():
        captured = Spans.of(starts[is_chosen[rows]], ends[is_chosen[rows]])
        scenario.removed[thread] |= captured & doing[thread]
    is_eager = scenario.chosen(
        (Role.LAUNCH, Role.STREAM), lambda one: is_captured(one) & ~one.work.has(Trait.IN_GRAPH)
    )
    is_start = np.isin(
        scenario.edges.sources, scenario.edges.sources[scenario.edges.roles == Role.RUN]
    )
    scenario.limit(is_eager & ~is_start, _NODE_GAP_NS)
    return (
        "Launches within 1 ms of one another, with no wait between them, form a CUDA graph, and "
        "the code between them no longer runs."
    )


def _pinned(scenario: Scenario) -> str:
    def is_pageable(process: Process) -> Array:
        return process.work.has(Trait.PAGEABLE)

    def is_copying(process: Process) -> Array:
        return np.asarray(
            _launching(is_pageable)(process) & _calls_doing(scenario, Doing.COPY)(process)
        )

    _stop_waiting(scenario, is_copying, _ASYNC_CALL_NS)
    scenario.limit(scenario.chosen((Role.LAUNCH,), is_pageable), _ASYNC_CALL_NS)
    return "Copies return at once, and keep their stream and their rate. Pinned ones may be faster."


def _gathered(scenario: Scenario) -> str:
    def is_tiny(process: Process) -> Array:
        work = process.work
        return np.asarray(
            (work.parts == Part.MEMORY) & (work.bytes >= 0) & (work.bytes <= _MAX_TINY_COPY_BYTES)
        )

    _stop_waiting(scenario, _launching(is_tiny), 0)
    scenario.limit(scenario.chosen((Role.LAUNCH, Role.STREAM, Role.RUN), is_tiny), 0)
    is_between = scenario.chosen(
        (Role.CODE,), lambda one: (own := _launching(is_tiny)(one)) & np.roll(own, 1)
    )
    scenario.limit(is_between & (scenario.edges.lags_ns <= _MAX_CAPTURED_GAP_NS), 0)
    return "Copies of up to 64 kB, and the code between them, take no time."


def _overlapped(part: Part, what: str, scenario: Scenario) -> str:
    def is_chosen(process: Process) -> Array:
        return np.asarray(process.work.parts == part)

    own, runs = scenario.model.processes[0], scenario.chosen((Role.RUN,), is_chosen)
    scenario.limit(runs, 0)
    scenario.is_kept &= ~scenario.chosen((Role.PEER,), is_chosen)
    edges, rows = scenario.edges, np.flatnonzero(is_chosen(own))
    # A collective has two edges: one from its own start, and one from the last rank's.
    own_runs = np.flatnonzero(runs & (edges.processes == 0))
    own_runs = own_runs[np.unique(edges.owners[own_runs], return_index=True)[1]]
    # Copies in different directions can overlap each other.
    for at in groups(own.work.names[rows] * (part == Part.MEMORY)).values():
        busy_ns = (own.work[rows[at]].spans & scenario.model.done).total_ns
        is_part = np.zeros_like(runs)
        is_part[own_runs] = np.isin(edges.owners[own_runs], rows[at])
        scenario.floors.append(Floor(f"The {what} alone take that long.", busy_ns, is_part))
    return f"Nothing waits for the {what}, which run beside the other work."


#: By finding id. Each returns what it assumes.
FIXES: dict[str, Callable[[Scenario], str]] = {
    "small-kernels": _in_graphs,
    "needless-sync": _no_syncs,
    "data-loader": _remove("Getting a batch", Doing.DATA_LOADER),
    "pageable-copies": _pinned,
    "tiny-copies": _gathered,
    "exposed-copies": partial(_overlapped, Part.MEMORY, "copies"),
    "exposed-communication": partial(_overlapped, Part.COMMUNICATION, "collectives"),
    "straggler": level_ranks,
    "allocation-in-loop": _no_allocations,
    "host-io": _remove("Reading and writing", Doing.IO),
    "host-sleep": _remove("Sleeping", Doing.SLEEP),
    "gil-contention": _remove("Waiting for the GIL", Doing.GIL),
    "descheduled": _remove("Waiting for a CPU", Doing.DESCHEDULED),
    "repeated-compilation": _remove("Compiling and loading code", *LOADING_CODE),
    "profiler-overhead": _remove("The profiler's own recorded work", Doing.PROFILER),
    "python-bound": _remove("As a bound, all of the thread's own code", *OWN_CODE),
    "host-bound": _remove("As a bound, all of the thread's own code", *OWN_CODE),
}
#: These give only a bound, since no real change makes all code free.
BOUNDS = ("python-bound", "host-bound")


def speed_up(scenario: Scenario, name: str, factor: float) -> str:
    """Tries the name as a category, then as a kernel, and then as a range or an operator."""
    model, glob = scenario.model, re.compile(fnmatch.translate(name))
    source = model.timeline.capture.source

    def is_named(kernel: str) -> bool:
        label = kernel_label(kernel)
        return name in (kernel, label) or any(
            map(glob.match, (kernel, label, label.partition("<")[0]))
        )

    def is_chosen(process: Process) -> Array:
        if name.lower() in all_categories():
            return process.work.are(name.lower())
        return np.asarray(source.by_name(process.work.names, is_named) > 0)

    if (runs := scenario.chosen((Role.RUN,), is_chosen)).any():
        scenario.factors[runs] *= factor
        return f"The kernels of {name} run {factor:g} times as fast, and slow nothing beside them."
    literal = re.sub(r"([\\.^$|+()\[\]{}])", r"\\\1", name).replace("*", ".*").replace("?", ".")
    found = [
        (thread, spans, factor)
        for thread, _, starts, ends in scenario.host_edges()
        if (
            spans := model.timeline.threads.ranges(thread, f"^{literal}(,|$)")
            & Spans.of(starts, ends)
        )
    ]
    if not found:
        kinds = {
            all_categories()[n] for one in model.processes for n in one.work.categories if n != NONE
        }
        hint = f" Its categories are: {', '.join(sorted(kinds))}." if kinds else ""
        raise GpulensError(f"The steps have no category, kernel or range named {name!r}.{hint}")
    scenario.shortened += found
    return f"The thread's own time in {name} passes {factor:g} times as fast."
