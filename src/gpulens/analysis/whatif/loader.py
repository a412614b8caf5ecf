"""How far a data loader's workers limit what any other change can gain."""

import numpy as np

from gpulens.analysis.spans import Spans
from gpulens.analysis.timeline.capture import LoadedCapture
from gpulens.analysis.timeline.events import Thread
from gpulens.analysis.timeline.vocabulary import Doing, doing_in_os_call
from gpulens.analysis.whatif.model import Model
from gpulens.columns import NONE, Array

_MIN_STARVED_SHARE, _MIN_STARVED_NS = 0.05, 300_000
_WORKER_FILE, _FETCH_FILE = "torch/utils/data/_utils/worker.py", "torch/utils/data/_utils/fetch.py"


def loader_floor(model: Model) -> tuple[str, float] | None:
    """Returns the reason, and the share of today's step below which the workers cannot go."""
    if _is_starved(model):
        return "The thread waits for the loader's workers, so they set the pace.", 1.0
    if busy_ns := _busiest_worker_ns(model):
        reason = "The loader's workers would then set the pace, since they take that long."
        return reason, busy_ns / model.launched.total_ns
    return None


def _is_starved(model: Model) -> bool:
    timeline, launched = model.timeline, model.launched
    thread, threads, capture = timeline.thread, timeline.threads, timeline.capture
    assert thread
    if not (loading := threads.split(thread, launched).get(Doing.DATA_LOADER)):
        return False
    calls = capture.events("os_calls", thread)
    blocked = calls.spans_where(
        capture.source.by_name(calls.names, doing_in_os_call) == Doing.WAITING
    )
    # Even a short wait in most steps shows that no batch is ever ready ahead of time.
    if 2 * ((loading & blocked).lengths_ns > _MIN_STARVED_NS).sum() > model.steps:
        return True
    blocked = blocked or threads.ranges(thread, "_MultiProcessingDataLoaderIter")
    return (loading & blocked).total_ns > _MIN_STARVED_SHARE * launched.total_ns


def _busiest_worker_ns(model: Model) -> int:
    """Batches go to the workers in turn, so the busiest one limits them all."""
    timeline = model.timeline
    capture, busy_ns = timeline.capture, 0
    assert timeline.thread
    if not (children := _main_threads_under(capture, timeline.thread.process_id)):
        return 0
    # A wait inside the dataset, as for a server's answer, is part of the work on a batch.
    is_between_batches = _is_under(capture, _WORKER_FILE) & ~_is_under(capture, _FETCH_FILE)
    if not is_between_batches.any():
        return 0
    for thread in children:
        calls = capture.events("os_calls", thread)
        waits = calls[capture.source.by_name(calls.names, doing_in_os_call) == Doing.WAITING]
        is_known = (waits.stacks >= 0) & (waits.stacks < len(is_between_batches))
        if idle := waits.spans_where(is_between_batches[np.where(is_known, waits.stacks, NONE)]):
            busy = (Spans.between(calls.starts[0], calls.ends.max()) & model.launched) - idle
            # A change elsewhere may give a worker the core for which it now waits.
            if preempted := timeline.threads.split(thread, busy).get(Doing.DESCHEDULED):
                busy -= preempted
            busy_ns = max(busy_ns, busy.total_ns)
    return busy_ns


def _main_threads_under(capture: LoadedCapture, process_id: int) -> list[Thread]:
    """Includes grandchildren, since a fork server may stand between a loader and its workers."""
    source = capture.source
    if source.store.manifest.row_count("processes") < 2 or not source.has("os_calls"):
        return []
    query = f"""SELECT child.process_id, child.pid FROM stored.processes child
        JOIN stored.processes parent ON parent.process_id = child.parent_process_id
        WHERE {process_id} IN (parent.process_id, parent.parent_process_id)
            AND child.pid NOT NULL"""
    return [Thread(*row) for row in source.store.rows(query)]


def _is_under(capture: LoadedCapture, path_end: str) -> Array:
    """Returns whether each stack has a frame in that file. The last entry stands for no stack."""
    if not (stacks := capture.stacks):
        return np.array([False])
    in_file = stacks.nodes_where(lambda frame: (frame.file or "").endswith(path_end))
    return np.append(stacks.tree.innermost(in_file) != NONE, False)
