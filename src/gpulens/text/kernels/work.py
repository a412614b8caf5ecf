"""Sentences on the work that a kernel did, and on how it differs from its baseline."""

from collections.abc import Iterator

from gpulens.analysis.kernels.baseline import Comparison
from gpulens.gpu.metrics.work import Amount, Work, precision_label
from gpulens.wording import percent_text, quantity_text

_MIN_SHARE = 0.01
_LEVELS = {"dram": "DRAM", "l2": "L2", "l1": "L1 (global, local)"}


def work_sentences(work: Work) -> Iterator[str]:
    largest = sorted(work.arithmetic.items(), key=lambda item: -item[1].total)
    parts = [
        f"{'about ' * each.is_estimate}{quantity_text(each.total, 'flop')} "
        f"{'on tensor cores, if in FP16,' if each.is_estimate else f'of {precision_label(name)}'} "
        f"{_rate(work, each, 'flop/s')}"
        for name, each in largest
        if each.total > _MIN_SHARE * (work.flops or 0)
    ]
    if work.arithmetic:
        yield f"Work: {'; '.join(parts) or 'no floating-point arithmetic was counted'}."
    moved = [
        f"{_LEVELS[level]} {quantity_text(each.total, 'byte')} {_rate(work, each, 'byte/s')}"
        for level, each in work.traffic.items()
    ]
    if moved:
        yield f"Bytes: {'; '.join(moved)}."


def _rate(work: Work, amount: Amount, unit: str) -> str:
    share = work.share_of_peak(amount)
    of_peak = "" if share is None else f" ({percent_text(share)} of peak)"
    return f"at {quantity_text(work.rate(amount), unit)}{of_peak}"


def comparison_sentences(comparison: Comparison) -> Iterator[str]:
    if comparison.work_ratio:
        yield f"Warning: {comparison.work}"
        return
    ratio = comparison.time_ratio
    facts = {
        "duration": [] if ratio is None else ["same" if ratio == 1 else f"{ratio - 1:+.1%}"],
        "gone": comparison.gone,
        "new": comparison.new,
    }
    if told := "; ".join(f"{name}: {', '.join(items)}" for name, items in facts.items() if items):
        yield f"{told}."
    if comparison.work:
        yield comparison.work
    if comparison.causes:
        yield f"What changed most: {'; '.join(comparison.causes)}."
