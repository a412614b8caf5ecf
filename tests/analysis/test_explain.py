"""`gpulens explain` on published captures, on made-up ones, and after `profile`."""

import csv
import json
from itertools import pairwise

import pytest

import gpulens
from gpulens.cli.output.reports import explain_report
from tests.support.built_reports import event, launch, nvtx_range, write_report
from tests.support.made_up_runs import MS, kernel, training_run
from tests.support.requirements import capture, capture_names
from tests.support.workspace import PYTHON

PUBLISHED = [
    name
    for pattern in ("kineto/*/*.gz", "nsys-*/*/*.sqlite", "nvprof/*/*")
    for name in capture_names(pattern)
]
#: Model-labelled, by reading each capture's events: the first finding, and the steady steps.
READINGS = {
    "alexnet": ("start-up", None),
    "b200": ("small-kernels", 1),
    "cloth8x8": ("top-kernel", 1200),
    "cupy": ("needless-sync", 44),
    "h100-2gpu": ("exposed-copies", None),
    "nccl-16ranks": ("exposed-communication", 5),
    "nccl-2gpu-before": ("unfused-operators", 16),
    "ns-resolution": ("fp32-matrix-math", 5),
    "1623143089861": ("data-loader", 6),
    "resnet50-a100": ("top-kernel", 6),
    "rodinia": ("needless-sync", 4094),
    "v100-2022.4": ("top-kernel", 500),
    "vecadd": ("start-up", None),
}


def explained(path, **flags):
    with gpulens.open(path) as report:
        return report.explain(**flags)


def assert_adds_up(explanation):
    for device in explanation.devices:
        for split in (device, device.steady):
            assert sum(split.parts.values()) == split.window_ns
            assert sum(split.idle_causes.values()) == split.parts["idle"]
            assert min([*split.parts.values(), *split.idle_causes.values()]) >= 0
    if cpu := explanation.cpu:
        assert sum(cpu.parts.values()) == cpu.window_ns
    for run in (lane.run for lane in (*explanation.devices, cpu) if lane):
        assert sum(run.phases.values()) == run.total_ns
        assert sum(run.start_up.values()) == run.phases["start_up"]
        assert min(run.phases.values()) >= 0


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_capture(name):
    with gpulens.open(capture(name)) as report:
        explanation = report.explain()
        windows = report.sql("""SELECT device_id, max(start_ns + duration_ns) - min(start_ns) FROM (
            FROM kernels UNION ALL BY NAME FROM memory_ops UNION ALL BY NAME FROM graph_runs
        ) GROUP BY ALL""")
    assert_adds_up(explanation)
    assert {device.device_id: device.window_ns for device in explanation.devices} == dict(windows)
    costed = [found for found in explanation.findings if found.cost_ns]
    assert len({found.id for found in costed}) == len(costed)
    assert len(str(explanation).splitlines()) <= 52
    json.dumps(explanation.to_dict(), allow_nan=False)
    for first_id, steps in (reading for key, reading in READINGS.items() if key in name):
        assert costed[0].id == first_id
        assert steps is None or explanation.devices[0].run.steps.count == steps


def test_the_parts_match_a_published_timeline(workspace):
    path = capture("kineto/rocm*/*.gz")
    with path.with_name("gpu_timeline.csv").open() as file:
        published_ns = {row["type"]: float(row["time ms"]) * 1e6 for row in csv.DictReader(file)}
    printed = json.loads(workspace.run("explain", "--json", path).stdout)
    assert printed == explained(path).to_dict()
    [device] = printed["devices"]
    names = ("computation_time", "exposed_comm_time", "exposed_memcpy_time", "idle_time")
    assert list(device["parts"]) == ["compute", "communication", "memory", "idle"]
    assert list(device["parts"].values()) == pytest.approx(
        [published_ns[n] for n in names], abs=100
    )
    assert device["window_ns"] == pytest.approx(published_ns["total_time"], abs=100)


def test_only_exposed_time_is_a_cost(tmp_path):
    copy = {"bytes": 10**7, "source_memory": "Pageable"}
    path = write_report(
        tmp_path / "r",
        kernels=[
            kernel("gemm", 0, 10 * MS),
            kernel("ncclDevKernel_AllReduce", 2 * MS, 13 * MS),
            kernel("gemm", 20 * MS, 30 * MS),
        ],
        memory_ops=[kernel("[CUDA memcpy Host-to-Device]", 9 * MS, 15 * MS, **copy)],
    )
    explanation = explained(path)
    [device] = explanation.devices
    assert list(device.parts.values()) == [20 * MS, 3 * MS, 2 * MS, 5 * MS]
    assert [(found.id, found.cost_ns) for found in explanation.findings] == [
        ("exposed-communication", 3 * MS),
        ("pageable-copies", 2 * MS),
        ("top-kernel", 20 * MS),
    ]
    assert list(explanation.to_pandas()["cost_ns"]) == [3 * MS, 2 * MS, 20 * MS]


def test_idle_time_goes_to_the_launching_thread_of_the_right_process(tmp_path):
    """The second process has the same thread and correlation ids, and must not be mistaken."""

    def on_thread(name, start_ms, end_ms, **columns):
        return event(name, start_ms * MS, end_ms * MS, tid=1, **columns)

    path = write_report(
        tmp_path / "r",
        kernels=[kernel("a", 0, 2 * MS, 1), kernel("b", 40 * MS, 41 * MS, 2)],
        api_calls=[
            launch(1, -1000, 0),
            on_thread("cudaDeviceSynchronize", 0, 2),
            on_thread("cudaMalloc", 10, 11),
            launch(2, 30 * MS - 1000, 30 * MS),
            launch(2, 0, 1000, process_id=2),
        ],
        os_calls=[
            on_thread("read", 5, 8),
            on_thread("[waiting for the GIL]", 12, 16),
            on_thread("nanosleep", 0, 40, process_id=2),
        ],
        nvtx_ranges=[nvtx_range("enumerate(DataLoader)", 16 * MS, 21 * MS)],
        context_switches=[
            {"process_id": 1, "tid": 1, "time_ns": 21 * MS, "running": False, "state": "preempted"},
            {"process_id": 1, "tid": 1, "time_ns": 27 * MS, "running": True, "state": "running"},
        ],
    )
    assert explained(path).devices[0].idle_causes == {
        "queued": 10 * MS,
        "host_code": 7 * MS - 1000,
        "descheduled": 6 * MS,
        "data_loader": 5 * MS,
        "gil": 4 * MS,
        "io": 3 * MS,
        # As long as it had waited. The rest of its own code would have been exposed anyway.
        "synchronization": 2 * MS,
        "allocation": MS,
        "launch": 1000,
    }


def test_steps_and_warm_up(tmp_path):
    edges_ms = [0, 50, 80, 90, 100, 110, 120, 130]
    pairs = list(enumerate(pairwise(edges_ms)))
    path = write_report(
        tmp_path / "r",
        api_calls=[launch(n, start * MS, start * MS + 1000) for n, (start, _) in pairs],
        kernels=[kernel("k", start * MS + 2000, end * MS, n) for n, (start, end) in pairs],
        nvtx_ranges=[nvtx_range(f"decode/{n}", start * MS, end * MS) for n, (start, end) in pairs],
    )
    for step, source in (("decode", "named"), ("decode/N", "named"), (None, "kernels")):
        run = explained(path, step=step).devices[0].run
        assert (run.steps.source, run.steps.warm_up, run.steps.count) == (source, 2, 5)
        assert (run.start_up, run.phases["steady"]) == ({"warm_up": 80 * MS}, 50 * MS)
    assert explained(path, filter_time="95ms/105ms").devices[0].window_ns == 10 * MS
    assert_adds_up(explained(path, filter_time="95ms/105ms"))
    assert (
        explained(path, filter_time="1s/").verdict == "There are no GPU or CPU events to explain."
    )
    with pytest.raises(gpulens.GpulensError, match=r"no range, .*'decod\('.*Did you mean decode/N"):
        explained(path, step="decod(")


def test_traced_python_calls_give_the_line_and_the_waits(tmp_path):
    calls = [
        ("train.py(3): main", 0, 100),
        ("train.py(9): tokenize", 10, 70),
        ("re/__init__.py(5): match", 20, 60),
        ("<built-in function sleep>", 75, 95),
    ]
    rows = [event(name, start * MS, end * MS, tid=1) for name, start, end in calls]
    findings = explained(write_report(tmp_path / "r", python_calls=rows)).findings
    assert [(found.id, found.cost_ns, found.function, found.line) for found in findings] == [
        ("python-bound", 80 * MS, "tokenize", 9),
        ("host-sleep", 20 * MS, "main", 3),
    ]


@pytest.mark.parametrize("usual_ms", [0, 20])
def test_slow_steps_take_only_their_extra_time_from_its_cause(tmp_path, usual_ms):
    steps, calls, start = [], [], 0
    for n in range(12):
        sleep_ms = usual_ms + (60 if n in (5, 8) else 0)
        end = start + (10 + sleep_ms) * MS
        steps.append(nvtx_range("step", start, end))
        calls.append(event("serve.py(4): answer", start, start + 10 * MS, tid=1))
        if sleep_ms:
            calls.append(event("<built-in function sleep>", start + 10 * MS, end, tid=1))
        start = end
    path = write_report(tmp_path / "r", nvtx_ranges=steps, python_calls=calls)
    costs_ns = {found.id: found.cost_ns for found in explained(path, step="step").findings}
    assert costs_ns["slow-steps"] == 120 * MS
    assert costs_ns.get("host-sleep", 0) == 12 * usual_ms * MS


def test_event_timing_is_labelled(tmp_path):
    explanation = explained(training_run(tmp_path / "r", timing_source="events"))
    assert explanation.devices[0].timed_by_events
    assert str(explanation).count("timed by CUDA events") == 2
    assert "CUDA events" not in str(explained(training_run(tmp_path / "exact")))


def test_library_loading_is_noticed_when_no_kernel_was_recorded(workspace):
    """The figures of a report from WSL2: 4,828 launches, no kernels, 86% in one call."""
    call = {"ph": "X", "cat": "cuda_runtime", "pid": 5, "tid": 5}
    events = [call | {"name": "cuLibraryLoadData", "ts": 0, "dur": 296_600}]
    events += [
        call
        | {
            "name": "cudaLaunchKernel",
            "ts": 300_000 + 50 * n,
            "dur": 10,
            "args": {"correlation": n},
        }
        for n in range(1, 4829)
    ]
    path = workspace.script(json.dumps({"traceEvents": events}), "wsl\x1b.json")
    run = workspace.run("explain", "--strict", path)
    text = " ".join(run.stdout.split())
    assert run.status == 1
    assert "4,828 launches, 0 kernel records" in run.stderr
    assert text.startswith("Kernels were launched but none was recorded")
    assert "1. Most of the time in CUDA calls is start-up and not the workload, above all" in text
    assert "library loading in cuLibraryLoadData. [start-up]" in text
    assert [found.id for found in explained(path).findings[:2]] == ["kernels-missing", "start-up"]


def test_profile_explains_on_stderr(workspace):
    program = "import time; print('out'); time.sleep(0.5); raise SystemExit(3)"
    run = workspace.run("profile", PYTHON, workspace.script(program))
    assert (run.status, run.stdout) == (3, "out\n")
    assert "The thread sleeps. [host-sleep]" in run.stderr
    assert "where: script.py:1 in <module>" in run.stderr
    assert run.stderr.endswith("For the timeline, run: gpulens view report1.gpulens\n")


def test_a_failed_explanation_is_only_a_note(tmp_path, capsys):
    nodes = [{"node_id": 0, "parent_id": 5, "depth": 3, "frame_id": 9}]
    path = write_report(tmp_path / "r", api_calls=[launch(1, 0, 9)], stack_nodes=nodes)
    explain_report(path, ())
    assert "The report is whole, but explaining it failed" in capsys.readouterr().err


def test_a_file_of_counters_gets_no_made_up_timeline():
    with gpulens.open(capture("ncu-*/*/*.ncu-rep")) as report:
        explanation = report.explain()
    assert ("no timeline" in explanation.verdict, explanation.devices) == (True, [])


@pytest.mark.parametrize(
    ("pattern", "max_events"),
    [("kineto/ns-res*/*.gz", 20_000), ("nsys-sqlite/cupy*/*", 4000), ("kineto/cpu-only/*", 1200)],
)
def test_a_long_capture_is_explained_a_stretch_at_a_time(pattern, max_events, monkeypatch):
    whole = explained(capture(pattern))
    monkeypatch.setattr("gpulens.analysis.timeline.stretches.MAX_EVENTS", max_events)
    monkeypatch.setattr("gpulens.analysis.explain.explanation._SHARE_OF_MEMORY", 1)
    joined = explained(capture(pattern))
    assert_adds_up(joined)
    assert "stretches of this long capture" in joined.findings[0].evidence
    assert joined.findings[0].id == whole.findings[0].id
    [ours], [theirs] = (one.devices or [one.cpu] for one in (joined, whole))
    assert (ours.window_ns, ours.parts) == (theirs.window_ns, theirs.parts)
    assert ours.run.steps.count == theirs.run.steps.count
    if whole.devices:
        assert joined.findings[0].share == pytest.approx(whole.findings[0].share, abs=0.03)


def test_stretches_before_the_steps_are_start_up(tmp_path, monkeypatch):
    monkeypatch.setattr("gpulens.analysis.timeline.stretches.MAX_EVENTS", 60)
    times = [n * MS for n in range(200)]
    path = write_report(
        tmp_path / "run",
        kernels=[kernel("k", ns + 10, ns + MS // 2, n) for n, ns in enumerate(times, 1)],
        api_calls=[launch(n, ns, ns + 5) for n, ns in enumerate(times, 1)],
        nvtx_ranges=[nvtx_range("work", ns, ns + MS) for ns in times[120:]],
    )
    explanation = explained(path, step="work")
    assert_adds_up(explanation)
    run = explanation.devices[0].run
    assert (run.steps.count, run.total_ns) == (80, 200 * MS)
    assert run.phases["start_up"] == pytest.approx(120 * MS, abs=2 * MS)
    with pytest.raises(
        gpulens.GpulensError, match="no range, repeated mark or function named 'wrk'"
    ):
        explained(path, step="wrk")


def test_importing_a_compiler_is_no_compilation(workspace):
    (workspace.folder / "triton" / "compiler").mkdir(parents=True)
    work = "sum(range(8_000_000))"
    workspace.script(f"{work}\ndef build(): {work}", "triton/compiler/slow.py")
    found = {}
    for call in ("slow", "slow.build()"):
        script = workspace.script(f"from triton.compiler import slow\n{call}\n{work}")
        found[call] = workspace.profile(PYTHON, script).report.explain().cpu.run.start_up
    assert "library_loading" in found["slow"]
    assert ["compilation" in parts for parts in found.values()] == [False, True]
