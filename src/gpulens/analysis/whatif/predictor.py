"""Chooses the steps to replay, checks that the replay is sound, and predicts step times."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from gpulens.analysis.spans import Spans
from gpulens.analysis.timeline.device_timeline import DeviceTimeline
from gpulens.analysis.timeline.steps import Steps
from gpulens.analysis.whatif.changes import FIXES, speed_up
from gpulens.analysis.whatif.loader import loader_floor
from gpulens.analysis.whatif.model import Model, build_model
from gpulens.analysis.whatif.scenario import Floor, Scenario
from gpulens.errors import GpulensError
from gpulens.gpu.cuda_names import launch_kind
from gpulens.wording import duration_text, percent_text

_MAX_ERROR, _MAX_LACKING_SHARE = 0.05, 0.02
# The steps that are replayed hold about this much work, and more if they are unlike the others.
_WORK_BUDGETS = (10_000, 300_000)
_MAX_STEPS_WITHOUT_WORK = 2000


class CannotReplayError(GpulensError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"No step time can be predicted, since {reason}")


class Predictor:
    def __init__(self, timeline: DeviceTimeline) -> None:
        steps = _sound_steps(timeline)
        self.model = build_model(timeline, steps, *_chosen_edges(timeline, steps))
        _check_launches(self.model)
        self.unit, self.measured_ns = steps.unit, round(steps.steady.total_ns / steps.count)
        self._unchanged_ns = Scenario(self.model).length_ns()
        self.replayed_ns = self.per_step_ns(self._unchanged_ns)
        if abs(self.replayed_ns - self.measured_ns) > _MAX_ERROR * self.measured_ns:
            error = percent_text(abs(self.replayed_ns / self.measured_ns - 1))
            raise CannotReplayError(
                f"the unchanged replay is {error} off: {duration_text(self.replayed_ns)} for a "
                f"{self.unit} of {duration_text(self.measured_ns)}. The GPU waits for something "
                "that the capture does not show, such as another process."
            )

    def scenario(
        self, without: Iterable[str], factors: Mapping[str, float] | None = None
    ) -> Scenario:
        scenario, without = Scenario(self.model), list(dict.fromkeys(without))
        scenario.assumptions += [FIXES[cause_id](scenario) for cause_id in without]
        scenario.assumptions += [speed_up(scenario, *item) for item in (factors or {}).items()]
        if "data-loader" not in without and self._loader_floor:
            reason, share = self._loader_floor
            scenario.floors.append(Floor(reason, round(share * self._unchanged_ns)))
        return scenario

    def step_ns(self, scenario: Scenario) -> int:
        return self.per_step_ns(scenario.length_ns())

    def per_step_ns(self, length_ns: float) -> int:
        """Scales a time in the replayed steps to the mean of all the steady ones."""
        return round(length_ns * self.measured_ns / self.model.done.total_ns)

    @cached_property
    def _loader_floor(self) -> tuple[str, float] | None:
        return loader_floor(self.model)


def _sound_steps(timeline: DeviceTimeline) -> Steps:
    steps, findings = timeline.steps, {found.id for found in timeline.capture.source.store.findings}
    if not steps or not timeline.thread or not steps.steady or steps.phase:
        raise CannotReplayError("no steps were found. Name the range of one with --step.")
    if lacking := findings & {"trace-thinned", "counters-only", "event-timing"}:
        raise CannotReplayError(f"the capture lacks events or exact times [{min(lacking)}].")
    if timeline.unrecorded & steps.steady:
        raise CannotReplayError("the capture lacks kernels inside graphs [graph-kernels-missing].")
    if not steps.is_by_launch:
        raise CannotReplayError("the capture lacks the launches of many kernels.")
    return steps


def _check_launches(model: Model) -> None:
    capture = model.timeline.capture
    calls = capture.cuda.calls
    rows = np.arange(*np.searchsorted(calls.starts, [*model.launched.starts, *model.launched.ends]))
    rows = rows[capture.source.by_name(calls.names[rows], lambda n: launch_kind(n) == "kernel") > 0]
    has_work = np.isin(rows, capture.cuda.work.calls, kind="table") if len(rows) else rows
    if (lacking := len(rows) - has_work.sum()) > _MAX_LACKING_SHARE * len(rows):
        raise CannotReplayError(f"{lacking:,} of {len(rows):,} launches have no kernel recorded.")


def _chosen_edges(timeline: DeviceTimeline, steps: Steps) -> tuple[int, int]:
    """Returns the first and last edge of some steps in the middle that are like all the others."""
    durations_ns, all_work = steps.durations_ns, timeline.capture.cuda.work
    work_each = max(
        len(all_work) / (len(steps.edges_ns) - 1), _WORK_BUDGETS[0] / _MAX_STEPS_WITHOUT_WORK
    )
    for budget in _WORK_BUDGETS:
        count = int(np.clip(budget / work_each, 1, len(durations_ns)))
        first = (len(durations_ns) - count) // 2
        if abs(durations_ns[first : first + count].mean() / durations_ns.mean() - 1) <= _MAX_ERROR:
            break
    first, last = steps.warm_up + first, steps.warm_up + first + count
    if not Spans.between(*steps.edges_ns[[first, last]]):
        raise CannotReplayError("its steps have no length.")
    return first, last
