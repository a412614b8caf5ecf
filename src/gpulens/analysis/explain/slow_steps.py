"""Detects steps that take far longer than the others, and says what grew in them."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpulens.analysis.explain.case import Case, Loss, Suspect
from gpulens.analysis.spans import Spans
from gpulens.analysis.timeline.places import probe_work
from gpulens.analysis.timeline.vocabulary import OWN_CODE, START_UP, Doing, Part, label_of
from gpulens.columns import Array
from gpulens.findings.catalogue import finding
from gpulens.wording import counted, duration_text, listed

_MIN_STEPS = 5
_SLOW_FACTOR = 1.5
_SLOW_DEVIATIONS = 6
_MAX_SLOW_SHARE = 0.25
# Shorter repeats are probably a step's inner loop, whose pauses are not outliers.
_MIN_INFERRED_STEP_NS = 1_000_000
#: These causes have their own findings with better advice, even if they occur rarely.
_REPORTED_ELSEWHERE = (Doing.DATA_LOADER, Doing.IO, Doing.GIL, Doing.DESCHEDULED, *START_UP)


def _beyond_usual(spans: Spans, edges_ns: Array) -> Spans:
    """Returns what is left of the spans in each step once the median step's amount has passed."""
    if not spans:
        return spans
    before_ns = spans.before_ns(edges_ns)
    usual_ns = int(np.median(np.diff(before_ns)))
    starts_ns = np.maximum(spans.time_after(before_ns[:-1] + usual_ns), edges_ns[:-1])
    return spans & Spans.of(starts_ns, edges_ns[1:])


def slow_steps(case: Case) -> Iterator[Suspect]:
    timeline, steps = case.timeline, case.timeline.steps
    # A server's steps differ because their batches do.
    if not steps or steps.batches or len(durations_ns := steps.durations_ns) < _MIN_STEPS:
        return
    usual_ns = float(np.median(durations_ns))
    deviation_ns = float(np.median(abs(durations_ns - usual_ns)))
    is_slow = durations_ns > max(
        _SLOW_FACTOR * usual_ns, usual_ns + _SLOW_DEVIATIONS * deviation_ns
    )
    is_inner_loop = steps.origin == "kernels" and usual_ns < _MIN_INFERRED_STEP_NS
    if is_inner_loop or not 0 < is_slow.mean() <= _MAX_SLOW_SHARE:
        return
    edges_ns = steps.edges_ns[steps.comparable]
    slow = Spans.of(edges_ns[:-1][is_slow], edges_ns[1:][is_slow]) & case.steady

    def growth_ns(spans: Spans) -> float:
        per_step_ns = np.diff(spans.before_ns(edges_ns))
        return float((per_step_ns[is_slow] - np.median(per_step_ns)).sum())

    parts = {part: growth_ns(timeline.exposed[part]) for part in Part}
    causes = {doing: growth_ns(timeline.spans_of(doing)) for doing in Doing}
    elsewhere_ns = sum(max(causes.pop(doing), 0) for doing in _REPORTED_ELSEWHERE)
    cost_ns = int((durations_ns[is_slow] - usual_ns).sum() - elsewhere_ns)
    if not case.matters(cost_ns) or cost_ns < elsewhere_ns:
        return
    part, doing = max(parts, key=parts.__getitem__), max(causes, key=causes.__getitem__)
    if parts[part] >= causes[doing]:
        work = case.work[case.work.parts == part]
        weights = slow.overlap_ns(work.starts, work.ends)
        grown, probes = part.name.lower(), partial(probe_work, case.capture, work, weights)
    else:
        in_any_step = case.loss(*(OWN_CODE if doing in OWN_CODE else [doing]))
        case.claim(_beyond_usual(in_any_step.spans, edges_ns) & slow)
        loss = in_any_step & slow
        grown, probes = (
            label_of(doing.key),
            partial(case.probe_code if doing in OWN_CODE else Loss.probes, loss),
        )
    by_length = np.flatnonzero(is_slow)[np.argsort(-durations_ns[is_slow], kind="stable")]
    found = finding(
        "slow-steps",
        f"{counted(int(is_slow.sum()), 'step')} of {len(is_slow):,} took far longer than the rest, "
        f"with the extra time in {grown}.",
        evidence=f"Up to {duration_text(durations_ns.max())} against the usual "
        f"{duration_text(usual_ns)}, starting at "
        f"{listed([duration_text(time_ns) for time_ns in edges_ns[by_length]], 3)}.",
    )
    yield Suspect(found, cost_ns, "a few slow steps", probes)
