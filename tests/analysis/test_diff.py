"""`gpulens diff` on published captures, altered copies of them, and made-up runs."""

import gzip
import json

import pytest

import gpulens
from gpulens.analysis.diff.measures import matching_key
from tests.support.built_reports import event, write_report
from tests.support.made_up_runs import MODEL, MS, training_run
from tests.support.requirements import capture
from tests.support.written_captures import written


@pytest.fixture
def compare(tmp_path):
    def of_runs(old, new):
        return gpulens.diff(
            training_run(tmp_path / "a", **old), training_run(tmp_path / "b", **new)
        )

    return of_runs


def kinds(diff):
    return [(change.name, change.kind) for change in diff.changes]


@pytest.mark.parametrize("name", ["kineto/cpu-only/*", "nsys-sqlite/h100*/*", "nvprof/course/*"])
def test_a_capture_is_the_same_as_itself(name):
    with gpulens.open(capture(name)) as report:
        diff = gpulens.diff(report, report)
    assert (diff.verdict, diff.change_percent, diff.changes) == ("same", 0, [])
    assert diff.unchanged > 0


def test_across_formats(tmp_path):
    with gpulens.open(capture("nsys-pair/resnet50*/*.sqlite")) as report:
        report.export(tmp_path / "trace.json", "perfetto", filter_time="3.7s/")
        diff = gpulens.diff(report, tmp_path / "trace.json")
    assert (diff.verdict, diff.basis, diff.changes, diff.unchanged) == ("same", "step", [], 13)


@pytest.mark.parametrize(
    ("nsys", "pytorch"),
    [
        (
            "void a::k<(int)4, (bool)1, b<(unsigned int)2>>(int, T2)",
            "void a::k<4, true, b<2u> >(int, c)",
        ),
        (
            "void <unnamed>::k<f(T &)::[lambda() (instance 1)]::operator ()() const>(T1)",
            "void (anonymous namespace)::k<f(T&)::{lambda()#1}::operator()() const>(x)",
        ),
    ],
)
def test_spellings_of_one_kernel_match(nsys, pytorch):
    assert matching_key(nsys) == matching_key(pytorch)
    assert matching_key(nsys) != matching_key(pytorch.replace("4", "8").replace("#1", "#2"))


def test_one_kernel_of_a_real_trace_made_slower(tmp_path):
    source = capture("kineto/ns-res*/*.gz")
    with gpulens.open(source) as report:
        [(name,)] = report.sql("""SELECT name FROM kernels
            GROUP BY ALL ORDER BY sum(duration_ns) DESC LIMIT 1 OFFSET 9""")
    trace = json.loads(gzip.decompress(source.read_bytes()), parse_float=str)
    events = [
        one for one in trace["traceEvents"] if one.get("cat") not in ("cpu_op", "ac2g", "fwdbwd")
    ]
    for one in events:
        one |= {key: float(one[key]) for key in ("ts", "dur") if key in one}
        if one.get("name") == name:
            one["dur"] *= 1.2
    (tmp_path / "new.json").write_text(json.dumps({"traceEvents": events}))
    first = gpulens.diff(source, tmp_path / "new.json").changes[0]
    assert (first.name, first.kind) == (name, "slower")
    assert first.new_ns / first.old_ns == pytest.approx(1.2, abs=0.001)


def test_fewer_calls_in_a_cut_window_are_no_improvement():
    before, after = (capture(f"nsys-sqlite/nccl-2gpu-{when}*/*") for when in ("before", "after"))
    diff = gpulens.diff(before, after)
    assert diff.verdict in ("slower", "inconclusive")
    assert [change for change in diff.changes if "flash_fwd" in change.name] == []
    assert "fewer calls" not in [change.kind for change in diff.changes]


@pytest.mark.parametrize("markers", [("step", "step"), (None, None), ("step", None)])
def test_more_steps_at_the_same_speed_are_the_same(compare, markers):
    old, new = ({"jitter": 0.01, "marker": marker, "pause_ns": MS} for marker in markers)
    diff = compare(old, new | {"steps": 20, "seed": 1})
    assert (diff.verdict, diff.basis, diff.changes, diff.new.steps) == ("same", "step", [], 20)


def test_more_calls_slower_calls_and_kernels_that_came_and_went(compare):
    changed = [
        ("attention", 4.8 * MS),
        ("mlp", 3 * MS),
        ("mlp", 3 * MS),
        ("norm", MS / 2),
        ("fused", MS / 4),
    ]
    diff = compare({}, {"kernels": changed})
    assert diff.verdict == "slower"
    assert kinds(diff) == [
        ("mlp", "more calls"),
        ("embed", "gone"),
        ("attention", "slower"),
        ("fused", "new"),
    ]
    table = diff.to_polars()
    assert table["from_calls_ns"].to_list() == [3 * MS, -MS, 0, MS / 4]
    assert table["from_speed_ns"].to_list() == [0, 0, 0.8 * MS, 0]
    assert diff.unchanged == 1


def test_noise_is_no_change(compare):
    diff = compare({"jitter": 0.25, "steps": 5}, {"jitter": 0.25, "steps": 5, "seed": 4})
    assert abs(diff.change_percent) > 2
    assert (diff.verdict, diff.changes) == ("inconclusive", [])


def test_a_faster_host_is_named(compare):
    diff = compare({"pause_ns": 3 * MS}, {})
    assert (diff.verdict, kinds(diff)) == ("faster", [("[idle GPU: host code]", "faster")])


def test_runs_without_steps(compare):
    once = {"steps": 1, "marker": None}
    twice = compare(once, once | {"steps": 2})
    assert (twice.verdict, twice.basis) == ("same", "equal work")
    cut_short = compare(once, once | {"kernels": {"embed": MS, "attention": 4 * MS}})
    assert (cut_short.verdict, cut_short.basis) == ("inconclusive", "capture")
    assert compare(once, once | {"kernels": MODEL | {"mlp": 6 * MS}}).verdict == "slower"


def test_unlike_captures_are_inconclusive(compare, tmp_path):
    diff = compare({}, {"timing_source": "events", "pause_ns": MS})
    assert diff.verdict == "inconclusive"
    assert "was timed by CUDA events" in diff.notes[0]
    on_cpu = write_report(tmp_path / "cpu", os_calls=[event("read", 0, MS, tid=1)])
    assert "cpu has no GPU work" in gpulens.diff(tmp_path / "a", on_cpu).summary


def test_another_program_is_never_faster():
    resnet = capture("kineto/resnet50-tb-plugin/worker0.1623143089861.*")
    transformer = capture("nsys-sqlite/nccl-2gpu-before*/*")
    diff = gpulens.diff(resnet, transformer)
    assert diff.change_percent < -50
    assert diff.verdict == "inconclusive"
    assert "may hold different work" in diff.summary


def test_copies_do_not_make_two_programs_alike():
    resnet = capture("kineto/resnet50-tb-plugin/worker0.1623212756351.*")
    diff = gpulens.diff(capture("nsys-sqlite/h100*/*"), resnet)
    assert "may hold different work" in diff.summary


def test_marked_steps_are_compared_whatever_their_kernels(compare):
    assert compare({}, {"kernels": {"fused": MS}}).verdict == "faster"


def test_the_command_as_a_gate(workspace):
    name = "a|b`<script>"
    old = training_run(workspace.folder / "old", kernels=MODEL | {name: 5 * MS})
    new = training_run(workspace.folder / "new", kernels=MODEL | {name: 6 * MS})
    failed = workspace.run("diff", "--fail-above", "5%", "--markdown", old, new)
    assert failed.status == 1
    assert "Slower by 7.4%" in failed.stderr
    assert failed.stdout.startswith("### gpulens diff: slower\n")
    assert "| +1.0 ms | slower | 1 | 5.0 ms -> 6.0 ms | `a\\|b'` |" in failed.stdout
    passed = workspace.run("diff", "--fail-above", "8", "--json", old, new)
    assert (passed.status, json.loads(passed.stdout)) == (0, gpulens.diff(old, new).to_dict())
    assert "a percentage such as 5%" in workspace.refused("diff", "--fail-above", "nan", old, new)


def test_rows_add_up_and_slow_steps_are_named():
    old, new = sorted(capture("kineto/resnet50-tb*").glob("*.gz"))
    diff = gpulens.diff(old, new)
    change_ns = diff.new.time_ns - diff.old.time_ns
    assert sum(change.change_ns for change in diff.changes) + diff.remainder_ns == change_ns
    assert abs(diff.remainder_ns) < 0.25 * abs(change_ns)
    assert [round(side.median_ns / MS) for side in (diff.old, diff.new)] == [177, 127]
    assert [round(ns / MS) for ns in diff.new.outliers_ns] == [164]


def test_a_change_is_found_in_its_module(tmp_path):
    source = capture("kineto/b200-nccl/*.gz")
    trace = json.loads(gzip.decompress(source.read_bytes()))
    for one in trace["traceEvents"]:
        if one.get("cat") == "kernel" and one["name"].startswith("bmm_"):
            one["dur"] *= 1.05
    (tmp_path / "new.json").write_text(json.dumps(trace))
    first = gpulens.diff(source, tmp_path / "new.json").modules[0]
    assert first.module == "FusedMoE"
    assert first.new_ns - first.old_ns == pytest.approx(0.05 * 5_214_800, rel=0.02)


def test_with_several_runs_the_noise_is_that_between_them(workspace):
    def runs(side, *pauses_ms):
        return [
            training_run(workspace.folder / f"{side}{n}", pause_ns=round(ms * MS), jitter=0.001)
            for n, ms in enumerate(pauses_ms)
        ]

    old, noisy, slow = runs("a", 1, 3, 2), runs("b", 3, 1.5, 4), runs("c", 6, 7, 8)
    assert workspace.run("diff", "--fail-above", 5, old[0], noisy[0]).status == 1
    unsure = workspace.run("diff", "--fail-above", 5, *old, "--vs", *noisy)
    assert (unsure.status, unsure.stdout.split()[0]) == (0, "inconclusive:")
    strict = workspace.run("diff", "--fail-on-inconclusive", "--markdown", *old, "--vs", *noisy)
    assert strict.status == 1
    assert "**The gate failed.** The rule is to fail if inconclusive." in strict.stdout
    assert str(workspace.folder) not in strict.stdout
    failed = workspace.run("diff", "--fail-above", 5, "--json", *old, "--vs", *slow)
    reports = [[workspace.open(path) for path in side] for side in (old, slow)]
    assert (failed.status, json.loads(failed.stdout)) == (1, gpulens.diff(*reports).to_dict())
    steady, disturbed = runs("d", 2, 2.05, 30), runs("e", 6, 40, 6.05)
    assert workspace.run("diff", "--fail-above", 5, *steady, "--vs", *disturbed).status == 1
    assert "with --vs between them" in workspace.refused("diff", *old)


def test_captures_too_large_for_memory_are_compared_by_their_middles(workspace, monkeypatch):
    old, new = (
        workspace.open(training_run(workspace.folder / f"{ms}", steps=60, pause_ns=ms * MS))
        for ms in (1, 6)
    )
    whole = gpulens.diff(old, new)
    events = old._store.manifest.event_count
    monkeypatch.setattr("gpulens.analysis.timeline.stretches.MAX_EVENTS", events * 2 // 3)
    cut = gpulens.diff(old, new)
    assert (cut.verdict, cut.basis) == ("slower", "step")
    assert cut.new.steps < whole.new.steps / 2
    assert cut.change_percent == pytest.approx(whole.change_percent, rel=0.05)
    assert "only a stretch in the middle" in cut.notes[-1]


def test_counters_are_not_compared_with_a_timeline(workspace):
    counters = written("ncu.csv", workspace.folder / "counters.csv")
    timeline = training_run(workspace.folder / "run")
    assert "Compare two timelines" in workspace.refused(
        "diff", "--fail-above", 5, counters, timeline
    )


def test_a_gate_that_compared_no_kernel_does_not_pass(workspace):
    old, new = (capture(f"ncu*/*/a100_{name}matmul.ncu-rep") for name in ("tc", "naive"))
    run = workspace.run("diff", "--fail-above", "5%", "--markdown", old, new)
    assert run.status == 2
    assert "**The gate could not judge.**" in run.stdout


def test_different_gpus_are_named():
    diff = gpulens.diff(*(capture(f"kineto/bert-{gpu}/trace.json.gz") for gpu in ("h100", "mi300")))
    assert (
        "NVIDIA H100 80GB HBM3 in the old, and AMD Instinct MI300X VF in the new" in diff.notes[0]
    )


def test_layers_are_not_called_steps():
    old, new = (capture(f"nsys-sqlite/nccl-2gpu-{when}*/*.sqlite") for when in ("before", "after"))
    diff = gpulens.diff(old, new)
    assert diff.summary.startswith("A round takes")
    assert "16 rounds" in str(diff)
    assert " a round (" in gpulens.ranks(old).verdict


def test_swapped_captures_give_the_same_rows_for_the_host():
    files = [capture(f"kineto/resnet50-tb-plugin/*{end}.pt.trace.json.gz") for end in (861, 351)]
    there, back = (
        {one.name: one.change_ns for one in gpulens.diff(*pair).changes if one.category == "host"}
        for pair in (files, files[::-1])
    )
    assert there == {name: -ns for name, ns in back.items()}
    assert there["[idle GPU: host code]"] == pytest.approx(8.1 * MS, rel=0.02)
