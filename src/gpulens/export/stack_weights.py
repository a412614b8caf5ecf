"""GPU time or CPU samples by stack, as the exports for flame graphs need them."""

from collections import Counter

from gpulens.analysis.stacks.loaded import LoadedStacks, check_spelled_size, is_plumbing
from gpulens.analysis.stacks.weights import gpu_weights, sample_weights
from gpulens.errors import GpulensError
from gpulens.export.request import ExportRequest
from gpulens.gpu import event_timing
from gpulens.report.frames import LABEL, Frame
from gpulens.report.schema import GPU_WORK

#: Frames, with the outermost first.
Chain = tuple[Frame, ...]


def kinds_to_export(request: ExportRequest) -> list[str]:
    """Returns those of `gpu` and `cpu` that the request allows and the capture has."""
    count = request.store.manifest.row_count
    counts = {"gpu": sum(map(count, GPU_WORK)), "cpu": count("samples")}
    if kinds := [kind for kind in counts if counts[kind] and request.stacks in (None, kind)]:
        return kinds
    missing = {"gpu": "GPU work", "cpu": "CPU samples"}.get(request.stacks or "")
    raise GpulensError(
        f"{request.store.shown_path} has no {missing or 'GPU work and no CPU samples'} to fold."
    )


def weights_by_chain(request: ExportRequest, kind: str) -> Counter[Chain]:
    """Returns nanoseconds of GPU time, or counts of CPU samples."""
    stacks = LoadedStacks(request.store)
    shown = [None if is_plumbing(frame) else frame for frame in stacks.frames]
    rows = (gpu_weights if kind == "gpu" else sample_weights)(request.store, request.scope)
    check_spelled_size(request.store, stacks, [stack_id for stack_id, *_ in rows])
    is_rough = kind == "gpu" and event_timing.is_event_timed(request.store.findings)
    root = (_label(f"[{event_timing.LABEL}]"),) * is_rough
    weights: Counter[Chain] = Counter()
    for stack_id, names, weight in rows:
        nodes = stacks.tree.upwards(stack_id) if stack_id in range(len(stacks.tree)) else ()
        frames = [shown[stacks.tree.frame_ids[node]] for node in nodes]
        chain = (*filter(None, reversed(frames)), *map(_label, names))
        weights[root + (chain or (_label("[no stack]"),))] += weight or 0
    return +weights


def _label(name: str | None) -> Frame:
    return Frame(name, language=LABEL)
