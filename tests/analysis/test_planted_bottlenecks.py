"""Programs with one known bottleneck each, and their repaired twins."""

import ast
import re
import shlex
from contextlib import suppress
from pathlib import Path

import pytest

from tests.simulated_gpu.build import PLAIN
from tests.support.requirements import require
from tests.support.workspace import PYTHON, Native, Workspace

PROGRAMS = Path(__file__).parents[1] / "programs"
GPU, CPU = PROGRAMS / "planted_gpu.py", PROGRAMS / "planted_cpu.py"
ATTEMPTS = 4
FAULTS = "copy-bytes-per-us=10000,allocation-us=3000,library-load-ms=300,can-overheat"


def planted_in(script):
    """For each program, the finding that a comment names, and that comment's line."""
    text = script.read_text()
    return {
        function.name: (comment[1], number)
        for function in ast.parse(text).body
        if isinstance(function, ast.FunctionDef)
        for number, line in enumerate(text.splitlines(), start=1)
        if function.lineno <= number <= function.end_lineno
        and (comment := re.search(r"  # ([a-z-]+)$", line))
    }


def explain_each(folder, script, flags, names):
    """One recording of all the programs in turn, since each recording costs a second."""
    folder.mkdir()
    workspace = Workspace(folder)
    runs = [(name, twin) for name in names for twin in ("planted", "repaired")]
    commands = " && ".join(shlex.join([PYTHON, str(script), *run]) for run in runs)
    options = Native(workspace, PLAIN).options(FAULTS) if script == GPU else {}
    recorded = workspace.profile(*flags, "sh", "-c", commands, **options)
    if script == CPU:
        require(recorded.count("context_switches"), "perf events are refused here")
    explanations = {}
    for run in runs:
        [(start_ns, end_ns)] = recorded.rows(
            "SELECT min(start_ns), max(end_ns) FROM processes WHERE name != 'sh' AND "
            "ends_with(command, ?)",
            " ".join(run),
        )
        explanations[run] = recorded.report.explain(filter_time=f"{start_ns}/{end_ns}")
    workspace.close()
    return explanations


def check(script, name, planted, repaired):
    cause_id, line = planted_in(script)[name]
    # On a busy machine any program is descheduled, and waits for locks whose holders are.
    of_machine = {"descheduled", *["host-waits"] * (script == GPU)} - {cause_id}
    found = [f for f in planted.findings if f.id not in of_machine]
    firsts = [(f.id, f.file, f.line) for f in found[:1]]
    assert firsts == [(cause_id, str(script), line)], str(planted)
    assert found[0].cost_ns > 0
    if cause_id == "gpu-throttled":
        # Eight kernels of 50 ms at half the clock.
        assert found[0].cost_ns == pytest.approx(200e6, rel=0.3)
    if cause_id == "start-up":
        assert script == CPU or "above all library loading in cuLibraryLoadData" in found[0].message
    again = [f for f in repaired.findings if f.id == cause_id]
    if cause_id == "descheduled":
        assert all(f.share < found[0].share for f in again), str(repaired)
    elif cause_id == "host-waits":
        # On a busy machine the twin really waits, for its thread to start.
        assert all(f.line != line for f in again), str(repaired)
    else:
        assert again == [], str(repaired)


def check_each(folder, script, flags):
    """Other work can stall a program for longer than its bottleneck, so such a one runs again."""
    names, explanations = list(planted_in(script)), {}
    for attempt in range(ATTEMPTS):
        explanations |= explain_each(folder / str(attempt), script, flags, names)
        for name in list(names):
            with suppress(*[AssertionError] * (attempt < ATTEMPTS - 1)):
                check(script, name, explanations[name, "planted"], explanations[name, "repaired"])
                names.remove(name)
        if not names:
            break
    return explanations


def test_bottlenecks_on_the_simulated_gpu(tmp_path):
    flags = ("--cuda-um-gpu-page-faults=true", "--gpu-metrics-devices=all")
    assert len(check_each(tmp_path, GPU, (*flags, "--gpu-metrics-frequency=50"))) == 2 * 11


def test_bottlenecks_of_real_programs(tmp_path):
    explanations = check_each(tmp_path, CPU, ())
    assert len(explanations) == 2 * 6
    for explanation in explanations.values():
        assert explanation.devices == []
        assert sum(explanation.cpu.parts.values()) == explanation.cpu.window_ns


@pytest.mark.timing
def test_a_slow_data_loader_in_pytorch(workspace):
    script = workspace.script("""\
import time, nvtx, torch
def decode(numbers):
    time.sleep(0.04)
    return numbers
def train(batches, name):
    for _ in batches:
        with nvtx.annotate(name):
            sum(range(100_000))
train(torch.utils.data.DataLoader(range(12), num_workers=1, collate_fn=decode), "step")
train(list(range(12)), "repaired")
""")
    report = workspace.profile("--sampling-frequency=200", PYTHON, script).report
    planted = report.explain()
    first = next(found for found in planted.findings if found.id != "descheduled")
    assert (first.id, first.file, first.line) == ("data-loader", str(script), 6), str(planted)
    # Importing torch takes longer than the loop, and is told apart from it.
    assert planted.cpu.run.start_up["library_loading"] > 0.5 * planted.cpu.run.phases["start_up"]
    assert "data-loader" not in [found.id for found in report.explain(step="repaired").findings]


@pytest.mark.timing
def test_workers_that_keep_up_today_limit_what_a_fix_gains(workspace):
    script = workspace.script("""\
import time, nvtx, torch
def decode(numbers):
    time.sleep(0.06)
    return numbers
for workers in (1, 2):
    for _ in torch.utils.data.DataLoader(range(24), num_workers=workers, collate_fn=decode):
        with nvtx.annotate(f"with {'one' if workers == 1 else 'two'}"):
            time.sleep(0.1)
""")
    report = workspace.profile("--sampling-frequency=200", PYTHON, script).report
    for step, batch_ns in (("with one", 60e6), ("with two", 30e6)):
        prediction = report.whatif(without="host-sleep", step=step)
        assert prediction.predicted_step_ns == pytest.approx(batch_ns, rel=0.25), str(prediction)
        assert "workers would then set the pace" in str(prediction)
        assert [part.kind for part in prediction.critical_path] == ["loader workers"]
