"""Answers `gpulens whatif`."""

import math
from collections.abc import Mapping, Sequence

from gpulens.analysis.scope import Scope
from gpulens.analysis.timeline.capture import LoadedCapture
from gpulens.analysis.timeline.device_timeline import DeviceTimeline, find_timelines
from gpulens.analysis.timeline.stretches import stretches
from gpulens.analysis.timeline.vocabulary import Part
from gpulens.analysis.whatif.changes import BOUNDS, FIXES
from gpulens.analysis.whatif.critical_path import CriticalPath, path_parts
from gpulens.analysis.whatif.graph import Role
from gpulens.analysis.whatif.predictor import CannotReplayError, Predictor
from gpulens.analysis.whatif.results import Fix, Prediction
from gpulens.analysis.whatif.scenario import Scenario
from gpulens.errors import GpulensError, suggest_nearest
from gpulens.findings.catalogue import causes
from gpulens.report.store import Store
from gpulens.wording import counted, duration_text, percent_text

MIN_GAIN = 0.01
_PROFILER = "profiler-overhead"


def whatif(
    store: Store,
    scope: Scope,
    without: Sequence[str] = (),
    factors: Mapping[str, float] | None = None,
    step: str | None = None,
    user_code: Sequence[str] = (),
) -> Prediction:
    return predict(store, scope, without, factors, step, user_code)[0]


def predict(
    store: Store,
    scope: Scope,
    without: Sequence[str],
    factors: Mapping[str, float] | None,
    step: str | None,
    user_code: Sequence[str],
) -> tuple[Prediction, Scenario]:
    """Returns the prediction, and the changed steps whose replay gave it."""
    _check(without, factors or {})
    pieces = stretches(store, scope)
    part, seams = pieces[len(pieces) // 2]
    timelines = find_timelines(LoadedCapture(store, part, user_code, seams), step)
    if not timelines:
        raise CannotReplayError("there are no GPU or CPU events.")
    predictor = Predictor(
        max(timelines, key=lambda one: (one.steps is not None, one.busy.total_ns))
    )
    overhead_ns = predictor.replayed_ns - predictor.step_ns(predictor.scenario([_PROFILER]))
    taken_out = [*without, *[_PROFILER] * (overhead_ns > 0)]
    scenario = predictor.scenario(taken_out, factors)
    predicted_ns = predictor.step_ns(scenario)
    fixes = [
        Fix(cause_id, predictor.step_ns(predictor.scenario([*taken_out, cause_id], factors)))
        for cause_id in FIXES
        if cause_id
        not in (*taken_out, *BOUNDS, *["straggler"] * (len(predictor.model.processes) < 2))
    ]
    fixes = [fix for fix in fixes if fix.predicted_step_ns < (1 - MIN_GAIN) * predicted_ns]
    path = CriticalPath(scenario)
    assumptions = [
        *scenario.assumptions,
        *([path.floor.reason] if path.floor else []),
        *_about(predictor, scenario, len(pieces)),
    ]
    if len(timelines) > 1:
        assumptions.append(f"The steps are those of GPU {predictor.model.timeline.device_id}.")
    prediction = Prediction(
        _verdict(predictor, predicted_ns, overhead_ns, bool(without or factors)),
        predictor.measured_ns,
        predictor.replayed_ns,
        predicted_ns,
        predictor.unit,
        predictor.model.steps,
        path_parts(predictor, path),
        sorted(fixes, key=lambda fix: fix.predicted_step_ns),
        list(dict.fromkeys(assumptions)),
    )
    return prediction, scenario


def name_and_factor(text: str) -> tuple[str, float]:
    """Parses one value of --speed-up."""
    name, _, factor = text.rpartition("=")
    try:
        return name.strip(), float(factor.removesuffix("x") if name else "")
    except ValueError:
        raise GpulensError(f"--speed-up takes NAME=FACTOR, such as gemm=2, not {text!r}.") from None


def _check(without: Sequence[str], factors: Mapping[str, float]) -> None:
    for cause_id in without:
        if cause_id in FIXES:
            continue
        if cause_id not in causes():
            start = f"There is no finding {cause_id!r}.{suggest_nearest(cause_id, list(FIXES))}"
        elif causes()[cause_id].is_work:
            start = (
                f"What a fix for {cause_id} gains is unknown: give your estimate with --speed-up, "
                "for a kernel or a category, such as `--speed-up gemm=2`."
            )
        else:
            start = f"The replay cannot take out {cause_id}."
        raise GpulensError(f"{start} --without takes: {', '.join(FIXES)}.")
    for name, factor in factors.items():
        if not 1e-3 <= factor <= math.inf:
            raise GpulensError(f"The factor for {name} is {factor:g}. It must be at least 0.001.")


def _verdict(predictor: Predictor, predicted_ns: int, overhead_ns: int, is_changed: bool) -> str:
    base_ns = predictor.replayed_ns - overhead_ns
    start = f"A {predictor.unit} takes {duration_text(predictor.measured_ns)}"
    if overhead_ns > MIN_GAIN * predictor.replayed_ns:
        start += f", or about {duration_text(base_ns)} without the profiler"
    if not is_changed:
        return f"{start}."
    if abs(change := predicted_ns / max(base_ns, 1) - 1) < MIN_GAIN:
        gain = "less than 1%" if change < -MIN_GAIN / 10 else "nothing"
        return f"{start}, and this change would gain {gain}."
    how = f"{percent_text(abs(change))} {'more' if change > 0 else 'less'}"
    return f"{start}, and would take about {duration_text(predicted_ns)}: {how}."


def _about(predictor: Predictor, scenario: Scenario, stretch_count: int) -> list[str]:
    model = predictor.model
    ranks = f" on {counted(len(model.processes), 'process', 'processes')}" * (
        len(model.processes) > 1
    )
    middle = ", from the middle of this long capture" * (stretch_count > 1)
    found = [
        f"The replay is of {counted(model.steps, predictor.unit)}{ranks}{middle}. Unchanged, it "
        f"gives {duration_text(predictor.replayed_ns)}."
    ]
    work = model.processes[0].work
    runs = scenario.chosen((Role.RUN,), lambda one: one.work.parts == Part.COMMUNICATION)
    are_kept = runs.any() and (scenario.lags_ns() == scenario.edges.lags_ns)[runs].all()
    if len(model.processes) == 1 and are_kept:
        found.append("Collectives keep their time, so every rank is taken to change alike.")
    if len(set(work.streams.tolist())) > 1:
        found.append("A wait is for all the work that had finished by its end, on any stream.")
    if _has_traced_stacks(model.timeline):
        found.append(
            "Host times include the cost of with_stack=True, so gains there are overstated."
        )
    return found


def _has_traced_stacks(timeline: DeviceTimeline) -> bool:
    source = timeline.capture.source
    return source.store.manifest.origin.tool == "kineto" and source.has("stack_nodes")
