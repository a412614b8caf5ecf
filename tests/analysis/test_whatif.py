"""`gpulens whatif` on published captures, and on made-up runs whose answers are worked by hand."""

import json

import numpy as np
import pytest

import gpulens
from gpulens.analysis.scope import Scope
from gpulens.analysis.timeline.capture import LoadedCapture
from gpulens.analysis.timeline.device_timeline import find_timelines
from gpulens.analysis.whatif.critical_path import path_legs
from gpulens.analysis.whatif.graph import Role
from gpulens.analysis.whatif.prediction import predict
from gpulens.analysis.whatif.predictor import Predictor
from gpulens.analysis.whatif.scenario import Scenario
from gpulens.text.whatif import path_totals
from tests.support.built_reports import event, launch, nvtx_range, write_report
from tests.support.made_up_runs import MS, kernel
from tests.support.requirements import capture

US = 1000
GEMM, ALL_REDUCE = "ampere_bf16_s16816gemm", "ncclDevKernel_AllReduce"


class Program:
    """A host thread and its streams, which run by CUDA's rules."""

    def __init__(self, tables=None, process_id=1):
        names = ("api_calls", "kernels", "memory_ops", "nvtx_ranges", "collectives")
        self.tables, self.process_id = tables or {name: [] for name in names}, process_id
        self.now_ns, self.free_ns = 0, {1: 0, 2: 0}

    def host(self, name, length_ms):
        end_ns = self.now_ns + round(length_ms * MS)
        self.tables["nvtx_ranges"].append(
            nvtx_range(name, self.now_ns, end_ns, process_id=self.process_id)
        )
        self.now_ns = end_ns

    def call(self, name, until_ns=0):
        number, end_ns = len(self.tables["api_calls"]) + 1, max(self.now_ns, until_ns) + 5 * US
        row = launch(number, self.now_ns, end_ns, process_id=self.process_id) | {"name": name}
        self.tables["api_calls"].append(row)
        self.now_ns = end_ns
        return number

    def run(self, name, length_ms, stream=1, until_ns=0):
        number = self.call("cudaLaunchKernel")
        start_ns = max(self.now_ns, self.free_ns[stream]) + US
        self.free_ns[stream] = max(start_ns, until_ns) + round(length_ms * MS)
        row = kernel(
            name, start_ns, self.free_ns[stream], number, stream=stream, process_id=self.process_id
        )
        self.tables["kernels"].append(row | {"device_id": self.process_id - 1})

    def upload(self, length_ms):
        start_ns = max(self.now_ns, self.free_ns[1]) + US
        self.free_ns[1] = start_ns + length_ms * MS
        number = self.call("cudaMemcpyAsync", self.free_ns[1])
        copy = {"stream": 1, "bytes": 10**8, "source_memory": "Pageable"}
        name = "[CUDA memcpy Host-to-Device]"
        self.tables["memory_ops"].append(kernel(name, start_ns, self.free_ns[1], number, **copy))

    def wait(self, stream, other):
        self.call("cudaStreamWaitEvent")
        self.free_ns[stream] = max(self.free_ns[stream], self.free_ns[other])

    def sync(self):
        self.call("cudaDeviceSynchronize", max(self.free_ns.values()))

    def mark_step(self, start_ns):
        self.tables["nvtx_ranges"].append(
            nvtx_range("step", start_ns, self.now_ns, process_id=self.process_id)
        )


def recorded(path, step, **changes):
    program = Program()
    for _ in range(40):
        start_ns = program.now_ns
        step(program, **changes)
        program.mark_step(start_ns)
    return gpulens.open(write_report(path, **program.tables))


def path_kinds(prediction):
    return dict(path_totals(prediction)[0])


def loading(program, loader_ms=6, gemm_ms=8, syncs=True):
    program.host("load_batch", loader_ms)
    program.host("prepare", 3)
    program.run(GEMM, gemm_ms)
    if syncs:
        program.sync()


def launching(program, gap_ms=0.1):
    for _ in range(100):
        program.host("python", gap_ms)
        program.run("small", 0.03)
    program.sync()


def two_streams(program, side_ms=3, gemm_ms=8):
    program.run(GEMM, gemm_ms)
    program.run("side", side_ms, stream=2)
    program.wait(1, 2)
    program.run("last", 1)
    program.sync()


def copying(program):
    program.upload(4)
    program.host("prepare", 3)
    program.run(GEMM, 2)


@pytest.mark.parametrize(
    ("step", "change", "repair"),
    [
        (loading, {"without": "data-loader"}, {"loader_ms": 0}),
        (loading, {"without": "needless-sync"}, {"syncs": False}),
        (loading, {"without": ["needless-sync", "data-loader"]}, {"syncs": False, "loader_ms": 0}),
        (loading, {"speed_up": {"gemm": 2}}, {"gemm_ms": 4}),
        (loading, {"speed_up": {"load_*": 3}}, {"loader_ms": 2}),
        (launching, {"without": "small-kernels"}, {"gap_ms": 0}),
        (two_streams, {"speed_up": {"side": 3}}, {"side_ms": 1}),
        (two_streams, {"speed_up": {"ampere*": 8}}, {"gemm_ms": 1}),
    ],
)
def test_a_prediction_is_what_the_repaired_program_takes(tmp_path, step, change, repair):
    with (
        recorded(tmp_path / "a", step) as before,
        recorded(tmp_path / "b", step, **repair) as after,
    ):
        predicted, real = before.whatif(**change), after.whatif()
    assert predicted.replayed_step_ns == pytest.approx(predicted.measured_step_ns, rel=0.001)
    assert predicted.predicted_step_ns == pytest.approx(real.measured_step_ns, rel=0.07)


def test_pinned_and_overlapped_copies(tmp_path):
    with recorded(tmp_path / "r", copying) as report:
        pinned = report.whatif(without="pageable-copies")
        both = report.whatif(without=["pageable-copies", "exposed-copies"])
    steps_ns = [pinned.measured_step_ns, pinned.predicted_step_ns, both.predicted_step_ns]
    assert steps_ns == pytest.approx([9 * MS, 6 * MS, 4 * MS], rel=0.03)
    assert "The copies alone take that long." in both.assumptions
    assert path_kinds(both) == {"copies": pytest.approx(4 * MS, rel=0.03)}


@pytest.mark.parametrize(
    ("factor", "step_ms", "kind"),
    [(2, 6, "communication"), (2.98, 4.03, "communication"), (6, 4, "GEMM")],
)
def test_overlapped_collectives_can_be_sped_up_too(tmp_path, factor, step_ms, kind):
    def step(program):
        program.run(GEMM, 4)
        program.run(ALL_REDUCE, 12)
        program.sync()

    with recorded(tmp_path / "r", step) as report:
        result = report.whatif(without="exposed-communication", speed_up={"nccl*": factor})
    assert result.predicted_step_ns == pytest.approx(step_ms * MS, rel=0.02)
    assert path_kinds(result)[kind] == pytest.approx(step_ms * MS, rel=0.02)


def two_ranks(path):
    fast = Program()
    slow = Program(fast.tables, process_id=2)
    for number in range(20):
        starts_ns, extra_ms = (fast.now_ns, slow.now_ns), number % 3 / 10
        fast.run("light", 5 + extra_ms), slow.run("heavy", 9 + extra_ms)
        for program, start_ns in zip((fast, slow), starts_ns, strict=True):
            program.run(ALL_REDUCE, 1, until_ns=slow.free_ns[1] + US if program is fast else 0)
            own = {
                key: fast.tables["kernels"][-1][key]
                for key in ("process_id", "device_id", "start_ns", "duration_ns")
            }
            fast.tables["collectives"].append(own | {"kind": "allreduce"})
            program.sync()
            program.mark_step(start_ns)
    return gpulens.open(write_report(path, **fast.tables))


@pytest.mark.parametrize(
    ("change", "step_ms"),
    [
        ({"without": "straggler"}, 6.1),
        ({"speed_up": {"light": 5}}, 10.1),
        ({"speed_up": {"heavy": 3}}, 6.1),
    ],
)
def test_ranks_wait_for_one_another(tmp_path, change, step_ms):
    with two_ranks(tmp_path / "r") as report:
        assert report.whatif(**change).predicted_step_ns == pytest.approx(step_ms * MS, rel=0.02)


def test_slower_collectives_do_not_lengthen_the_wait_for_other_ranks():
    slower = {"nccl*": 0.005}
    with gpulens.open(capture("nsys-sqlite/nccl-2gpu-before*/*.sqlite")) as report:
        exposed = report.whatif(speed_up=slower)
        overlapped = report.whatif(speed_up=slower, without="exposed-communication")
    moving_ns = path_kinds(exposed)["communication"]
    assert overlapped.predicted_step_ns == pytest.approx(moving_ns, rel=0.05)


def test_the_legs_of_overlapped_work_leave_out_what_lies_between(tmp_path):
    def step(program):
        program.run(GEMM, 4)
        program.run(ALL_REDUCE, 12)
        program.sync()

    with recorded(tmp_path / "r", step) as report:
        _, scenario = predict(report._store, Scope(), ["exposed-communication"], None, None, ())
    assert {leg.end_ns - leg.start_ns for leg in path_legs(scenario)} == {12 * MS}


def test_a_step_of_no_length_names_no_limit():
    with gpulens.open(capture("kineto/cpu-only/*.gz")) as report:
        result = report.whatif(speed_up={"*": float("inf")})
    assert (result.predicted_step_ns, result.critical_path) == (0, [])
    assert "take that long" not in str(result)


def test_a_straggler_gains_where_it_is_late(tmp_path):
    fast = Program()
    slow = Program(fast.tables, process_id=2)
    for number in range(20):
        starts_ns = fast.now_ns, slow.now_ns
        for extra_ms in (4, 0):
            usual_ms = 5 + number % 3 / 10
            fast.run("layer", usual_ms), slow.run("layer", usual_ms + extra_ms)
            for program in (fast, slow):
                program.run(ALL_REDUCE, 1, until_ns=slow.free_ns[1] + US if program is fast else 0)
                keys = ("process_id", "device_id", "start_ns", "duration_ns")
                own = {key: fast.tables["kernels"][-1][key] for key in keys}
                fast.tables["collectives"].append(own | {"kind": "allreduce"})
        for program, start_ns in zip((fast, slow), starts_ns, strict=True):
            program.sync()
            program.mark_step(start_ns)
    with gpulens.open(write_report(tmp_path / "r", **fast.tables)) as report:
        step_ns = report.whatif(without="straggler").predicted_step_ns
    assert step_ns == pytest.approx(12.2 * MS, rel=0.02)


def findings_on_a100s(path, program):
    a100 = {"name": "NVIDIA A100-SXM4-80GB", "sm_count": 108, "memory_bytes": 80 << 30}
    gpus = [a100 | {"device_id": number} for number in (0, 1)]
    with gpulens.open(write_report(path, devices=gpus, **program.tables)) as report:
        return {found.id: found.evidence for found in report.explain().findings}


def test_hidden_work_does_not_come_first(tmp_path):
    program = Program()
    for _ in range(20):
        start_ns = program.now_ns
        program.run(GEMM, 20), program.run("ampere_sgemm_128x64_nn", 10, stream=2)
        program.sync(), program.host("prepare", 0.7), program.mark_step(start_ns)
    findings = findings_on_a100s(tmp_path / "r", program)
    assert next(iter(findings)) == "top-kernel"
    assert "would gain under 1%" in findings["fp32-matrix-math"]


def test_no_gain_is_denied_to_a_gpu_that_was_not_replayed(tmp_path):
    idle = Program()
    busy = Program(idle.tables, process_id=2)
    for _ in range(20):
        starts_ns = idle.now_ns, busy.now_ns
        idle.host("prepare", 18), idle.run(GEMM, 2), busy.run("ampere_sgemm_128x64_nn", 20)
        for program, start_ns in zip((idle, busy), starts_ns, strict=True):
            program.sync(), program.mark_step(start_ns)
    assert "would gain" not in findings_on_a100s(tmp_path / "r", idle)["fp32-matrix-math"]


def test_work_that_the_step_does_not_wait_for_ranks_below_a_loss():
    with gpulens.open(capture("kineto/resnet50-tb-plugin/*351.pt.trace.json.gz")) as report:
        findings = report.explain().findings
    assert findings[0].id == "small-kernels"
    [work] = [found for found in findings if found.id == "fp32-matrix-math"]
    assert "so fix the other findings first" in work.evidence


@pytest.mark.parametrize(
    "role", [Role.CODE, Role.LAUNCH, Role.STREAM, Role.EVENT, Role.WAIT, Role.PEER]
)
def test_the_replay_changes_without_each_kind_of_edge(tmp_path, role):
    def step(program):
        program.host("prepare", 2)
        program.run("first", 2, stream=2)
        two_streams(program, side_ms=9)

    with (
        two_ranks(tmp_path / "r") if role == Role.PEER else recorded(tmp_path / "r", step) as report
    ):
        timeline = find_timelines(LoadedCapture(report._store, Scope()), None)[0]
        model = Predictor(timeline).model
    whole, cut = Scenario(model), Scenario(model)
    cut.is_kept = np.asarray(cut.edges.roles != role)
    assert cut.length_ns() < 0.96 * whole.length_ns()


def test_a_wait_that_nothing_explains_is_refused(tmp_path):
    def step(program):
        program.free_ns[1] = program.now_ns + 5 * MS
        program.run(GEMM, 5)
        program.sync()

    with recorded(tmp_path / "r", step) as report:
        with pytest.raises(gpulens.GpulensError, match=r"unchanged replay is 4\d% off"):
            report.whatif()
        assert {found.predicted_step_ns for found in report.explain().findings} == {None}


def test_explain_gives_the_step_after_each_fix_in_turn(tmp_path):
    with recorded(tmp_path / "r", loading, loader_ms=12) as report:
        explanation = report.explain()
    found = {one.id: one.predicted_step_ns for one in explanation.findings if one.predicted_step_ns}
    assert list(found) == ["data-loader", "needless-sync"]
    assert list(found.values()) == pytest.approx([11 * MS, 8 * MS], rel=0.02)
    assert "Predicted 11.0 ms a step without data-loader, then 8.1 ms" in str(explanation)


def test_workers_that_cannot_keep_up_set_the_pace(tmp_path):
    program = Program()
    for _ in range(10):
        start_ns = program.now_ns
        program.host("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", 5)
        loading(program, loader_ms=0)
        program.mark_step(start_ns)
    with gpulens.open(write_report(tmp_path / "r", **program.tables)) as report:
        result = report.whatif(speed_up={"gemm": 2})
        _, scenario = predict(report._store, Scope(), (), None, None, ())
    assert result.verdict.endswith("would gain nothing.")
    assert path_kinds(result) == {"loader workers": pytest.approx(16 * MS, rel=0.01)}
    assert {leg.end_ns - leg.start_ns for leg in path_legs(scenario)} == {5 * MS}


def test_the_profilers_recorded_work_is_taken_out(tmp_path):
    program = Program()
    program.tables["overheads"] = []
    for _ in range(10):
        start_ns = program.now_ns
        program.tables["overheads"].append(
            event("Buffer Flush", start_ns, start_ns + 2 * MS, tid=1)
        )
        loading(program)
        program.mark_step(start_ns)
    with gpulens.open(write_report(tmp_path / "r", **program.tables)) as report:
        assert (
            report.whatif().verdict
            == "A step takes 17.0 ms, or about 15.0 ms without the profiler."
        )


@pytest.mark.parametrize(
    "pattern",
    [
        *(
            f"kineto/{name}*/*.gz"
            for name in ("b200", "bert-h", "cpu", "ns-", "qwen", "resnet-", "vllm")
        ),
        *(
            f"nsys-*/{name}*/*.sqlite"
            for name in ("cupy", "nccl-2gpu-b", "openacc", "rodinia", "resnet")
        ),
    ],
)
def test_a_published_capture(pattern):
    with gpulens.open(capture(pattern)) as report:
        result = report.whatif()
    assert result.replayed_step_ns == pytest.approx(result.measured_step_ns, rel=0.02)
    path_ns = sum(part.ns_per_step for part in result.critical_path)
    assert path_ns == pytest.approx(result.predicted_step_ns, rel=0.01)


def test_with_fast_kernels_the_path_is_the_threads_own_time():
    with gpulens.open(capture("kineto/vllm-piecewise/*.gz")) as report:
        result = report.whatif(speed_up={"*": 10})
    kinds = path_kinds(result)
    assert sum(kinds.values()) == pytest.approx(result.predicted_step_ns, rel=0.001)
    assert ("GEMM" in kinds, max(kinds, key=kinds.get)) == (False, "host code")
    assert "The thread's own code and calls alone take that long." in result.assumptions


def test_the_command_and_the_line_on_the_critical_path(workspace):
    path = capture("kineto/resnet50-tb*/*861*.gz")
    printed = json.loads(workspace.run("whatif", "--json", path).stdout)
    first = printed["critical_path"][0]
    assert (first["kind"], first["file"], first["line"]) == (
        "data loader",
        "resnet50_profiler_api.py",
        42,
    )
    run = workspace.run("whatif", "--without", "data-loader", "--speed-up", "convolution=2", path)
    assert run.stdout.startswith("A step takes 177.6 ms, and would take about")


@pytest.mark.parametrize(
    ("flags", "pattern", "message"),
    [
        ("", "nccl-16*", "lacks kernels inside graphs"),
        ("", "alexnet*", "no steps were found"),
        ("--without data_loader", "qwen*", "Did you mean data-loader?"),
        ("--without unfused-operators", "qwen*", "give your estimate with --speed-up"),
        ("--without straggler", "qwen*", "needs the captures of several ranks"),
        ("--speed-up gemm", "qwen*", "takes NAME=FACTOR"),
        ("--speed-up gemm=0", "qwen*", "at least 0.001"),
        ("--speed-up gemm=nan", "qwen*", "at least 0.001"),
        ("--speed-up gem(=2", "qwen*", "Its categories are: attention, elementwise"),
    ],
)
def test_refusals(workspace, flags, pattern, message):
    assert message in workspace.refused("whatif", *flags.split(), capture(f"kineto/{pattern}/*.gz"))


def test_a_copy_that_waits_for_a_kernel_follows_that_kernel():
    with gpulens.open(capture("nsys-sqlite/cupy*/*.sqlite")) as report:
        result = report.whatif(speed_up={"gemm": 2})
    # Its GEMMs take 25.5 ms of a step, and the thread waits for all of them.
    assert result.measured_step_ns - result.predicted_step_ns == pytest.approx(12.7 * MS, rel=0.15)


def test_a_set_gives_the_step_of_one_of_its_files():
    with gpulens.open(list(capture("kineto/resnet50-tb*").glob("*.gz"))) as report:
        assert round(report.whatif().measured_step_ns / 1e5) in (1776, 1336)


def test_launches_without_stacks_share_the_path_by_their_kernels_time():
    with gpulens.open(capture("nsys-sqlite/rodinia*/*.sqlite")) as report:
        path = report.whatif().critical_path
    by_function = {p.function: p.ns_per_step for p in path if p.kind == "other kernels"}
    # Both launches draw as many CPU samples, but the kernels take 186.9 and 3.9 us a step.
    assert by_function["Fan2"] == pytest.approx(186.9 * US, abs=3 * US)
    assert by_function["Fan1"] == pytest.approx(3.9 * US, abs=3 * US)
