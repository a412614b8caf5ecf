"""Capture windows: by time, by cudaProfilerStart, by NVTX range, and from Python."""

import os
import signal

import pytest

from tests.support.workspace import PYTHON, wait_until

PROFILER = ("-c", "cudaProfilerApi")
STOP = "--capture-range-end=stop"
THREE_RANGES = "init launch=1 start launch=2 stop launch=4 start launch=8 stop start launch=16 stop"


def start_gpu(native, steps, *flags, faults="", **options):
    command = (native.flavour.program("gpu_program"), *steps.split())
    return native.workspace.start(
        "profile",
        "--explain=false",
        "-o",
        "out",
        *flags,
        *command,
        **native.options(faults),
        **options,
    )


def kernel_counts(workspace):
    return {
        path.name: workspace.open(path.name).sql("SELECT count(*) FROM kernels").rows[0][0]
        for path in workspace.folder.glob("*.gpulens")
    }


def test_a_window_keeps_the_work_launched_in_it_and_then_ends_the_program(native):
    steps = (
        "init push=outer spin-ms=200 start launch=5 upload=9 spin-ms=400 launch=3 stop "
        "launch=7 sleep-ms=60000"
    )
    run = native.gpu(steps, flags=PROFILER)
    assert run.rows("SELECT short_name, count(*) FROM kernels GROUP BY ALL ORDER BY ALL") == [
        ("scale", 8),
        ("spin", 1),
    ]
    assert run.value("SELECT duration_ns FROM kernels WHERE name = 'spin'") == 400_000_000
    assert run.count("kernels WHERE stack_id IS NULL") == 0
    assert (run.count("api_calls WHERE launch = 'kernel'"), run.count("memory_ops")) == (9, 1)
    assert run.rows("SELECT name, start_ns, cut, left_open FROM nvtx_ranges") == [
        ("outer", 0, True, False)
    ]
    assert run.problems == []
    assert "SIGTERM" in run.stderr
    assert "program-failed" not in run.stderr
    assert not native.workspace.spools


def test_work_in_flight_survives_an_exit_right_after_the_window(plain):
    run = plain.gpu("init start spin-ms=300 stop exit=3", flags=(*PROFILER, STOP), status=3)
    assert (run.count("kernels"), run.problems) == (1, [])


@pytest.mark.parametrize(
    ("mode", "kernels", "is_killed"),
    [
        ("none", {"out.gpulens": 30}, False),
        ("stop", {"out.gpulens": 2}, False),
        ("repeat", {"out.1.gpulens": 2, "out.2.gpulens": 8, "out.3.gpulens": 16}, False),
        ("repeat:2", {"out.1.gpulens": 2, "out.2.gpulens": 8}, False),
        ("repeat-shutdown:2", {"out.1.gpulens": 2, "out.2.gpulens": 8}, True),
    ],
)
def test_each_way_to_end_a_range(plain, mode, kernels, is_killed):
    steps = f"{THREE_RANGES} sync sleep-ms={60_000 if is_killed else 300} exit=5"
    run = plain.workspace.finish(start_gpu(plain, steps, *PROFILER, f"--capture-range-end={mode}"))
    assert run.status == (0 if is_killed else 5), run.stderr
    assert kernel_counts(plain.workspace) == kernels
    assert "warning" not in run.stderr
    assert "error" not in run.stderr


def test_the_old_flag_for_the_end_of_a_range(plain):
    run = plain.gpu(f"{THREE_RANGES} sync", flags=(*PROFILER, "--stop-on-range-end", "false"))
    assert run.count("kernels") == 30


@pytest.mark.parametrize(
    ("selector", "kernels"), [("step", 2), ("step@lib", 1), ("step@*", 1), ("async", 4)]
)
def test_an_nvtx_range_opens_the_window(plain, selector, kernels):
    steps = (
        "init launch=9 domain-push=step@lib launch=1 domain-pop=lib launch=9 "
        "push=step launch=1 push=step pop launch=1 pop launch=9 range-start=async launch=4 "
        "range-end launch=9 sync"
    )
    run = plain.gpu(steps, flags=("-t", "cuda", "-c", "nvtx", "-p", selector, STOP))
    assert (run.count("kernels"), run.problems) == (kernels, [])
    assert set(run.rows("SELECT name, cut, left_open FROM nvtx_ranges")) == {
        (selector.partition("@")[0], False, False)
    }
    assert "nvtx-unbalanced" not in run.stderr


def test_windows_under_launches_from_many_threads_lose_and_invent_nothing(native):
    flags = ("-c", "nvtx", "-p", "worker", "--capture-range-end=repeat:3")
    run = native.workspace.finish(start_gpu(native, "init threads=200 sync", *flags))
    assert "warning" not in run.stderr
    assert "error" not in run.stderr
    for name, kernels in kernel_counts(native.workspace).items():
        [(ranges,)] = native.workspace.open(name).sql(
            "SELECT count(*) FROM nvtx_ranges WHERE NOT cut"
        )
        assert kernels >= ranges >= 1


def test_overlapping_ranges_of_two_processes_make_one_window(plain):
    program = plain.flavour.program("gpu_program")
    script = (
        f"{program} init start touch=a launch=1 wait-for=b stop touch=c sleep-ms=100 & "
        f"{program} init wait-for=a start touch=b wait-for=c launch=2 stop launch=4 sync; wait"
    )
    run = plain.workspace.profile(*PROFILER, STOP, "sh", "-c", script, **plain.options())
    assert sorted(run.rows("SELECT count(*) FROM kernels GROUP BY process_id")) == [(1,), (2,)]
    assert run.problems == []


def test_ranks_out_of_step_record_one_range_each(plain):
    program = plain.flavour.program("gpu_program")
    step = "push=step launch=1 touch={} wait-for={} pop "
    script = (
        f"{program} init {step.format('a1', 'b1')}{step.format('a2', 'never')} & "
        f"{program} init wait-for=a1 {step.format('b1', 'a2')} wait-for=never; wait"
    )
    run = plain.workspace.profile("-c", "nvtx", "-p", "step", "sh", "-c", script, **plain.options())
    assert run.rows("SELECT count(*) FROM nvtx_ranges WHERE NOT cut GROUP BY process_id") == [
        (1,),
        (1,),
    ]


def test_a_rank_that_dies_inside_its_range_does_not_keep_the_window_open(plain):
    program = plain.flavour.program("gpu_program")
    script = f"{program} init start raise=9; {program} init start launch=2 stop wait-for=never"
    assert (
        plain.workspace.profile(*PROFILER, "sh", "-c", script, **plain.options()).count("kernels")
        == 2
    )


def test_work_launched_between_windows_is_in_neither(plain):
    steps = "init start launch=1 stop spin-ms=100 launch=9 start launch=2 sync stop"
    plain.workspace.finish(start_gpu(plain, steps, *PROFILER, "--capture-range-end=repeat"))
    assert kernel_counts(plain.workspace) == {"out.1.gpulens": 1, "out.2.gpulens": 2}


def test_children_from_before_gpulens_are_neither_killed_nor_waited_for(workspace):
    shell = ("bash", "-c", 'exec "$@" 2> >(cat > log; echo whole)', "bash")
    assert workspace.run("profile", "-d", "0.2", "sleep", "60", launcher=shell).stdout == "whole\n"
    assert "Wrote report1.gpulens" in (workspace.folder / "log").read_text()


def test_a_trigger_that_never_fires_is_explained(plain):
    steps = "init push=train_step launch=2 pop domain-push=allreduce@NCCL start stop sync"
    run = plain.gpu(steps, flags=("-c", "nvtx", "-p", "trainstep", "--stats=true"))
    missed = run.finding("capture-window-missed")
    assert "Did you mean train_step?" in missed.message
    assert "train_step, allreduce@NCCL" in missed.evidence
    assert "did call cudaProfilerStart" in missed.evidence
    assert run.problems == ["capture-window-missed"]
    assert run.count("kernels") + run.count("nvtx_ranges") + run.count("samples") == 0
    assert "no kernels. Nothing was recorded" in run.stdout
    assert (
        "no process called cudaProfilerStart" in plain.gpu("init launch=1", flags=PROFILER).stderr
    )
    assert "--delay was 60.000 s" in plain.gpu("init launch=1", flags=("-y", "1m")).stderr


def test_a_range_without_the_flag_is_ignored_with_a_hint(plain):
    run = plain.gpu(f"{THREE_RANGES} sync")
    assert run.count("kernels") == 31
    assert "--capture-range=cudaProfilerApi" in run.finding("capture-window").fix


def test_the_profiler_api_triggers_where_cuda_is_not_traced(plain):
    run = plain.gpu(
        "init push=a pop start push=b launch=1 pop stop", flags=("-t", "nvtx", *PROFILER, STOP)
    )
    assert (run.rows("SELECT name FROM nvtx_ranges"), run.count("api_calls"), run.problems) == (
        [("b",)],
        0,
        [],
    )


@pytest.mark.timing
def test_delay_and_duration(plain):
    run = plain.gpu("init push=early pop serve=never", flags=("--delay=0.7", "--duration=500ms"))
    first_ns, last_ns = run.rows(
        "SELECT min(start_ns), max(start_ns) FROM api_calls WHERE launch NOT NULL"
    )[0]
    assert 0 <= first_ns < 400_000_000 < last_ns < 1_000_000_000
    assert run.unpaired_in_window == []
    assert run.rows("SELECT DISTINCT name FROM nvtx_ranges") == [("request",)]
    assert run.value("SELECT start_ns FROM processes") < -600_000_000
    assert run.problems == []


def test_kill_reaches_the_programs_group_and_not_the_calling_script(workspace):
    trap = "trap 'echo {0} >> got; exit' USR1; echo >> ready; while :; do sleep 0.05; done"
    script = f"({trap.format('child')}) & {trap.format('parent')}"
    outer = ("sh", "-c", '"$@"; echo "the script went on with $?"', "sh")
    run = workspace.run(
        "profile", "-d", "0.5", "--kill", "sigusr1", "sh", "-c", script, launcher=outer
    )
    assert run.stdout == "the script went on with 0\n"
    assert sorted((workspace.folder / "got").read_text().split()) == ["child", "parent"]


def test_with_no_kill_the_report_comes_while_the_program_runs_on(plain):
    process = start_gpu(plain, "init serve=done exit=4", "-d", "0.5", "--kill=none")
    wait_until((plain.workspace.folder / "out.gpulens").exists)
    assert process.poll() is None
    (plain.workspace.folder / "done").touch()
    run = plain.workspace.finish(process, "out.gpulens")
    assert (run.status, run.problems) == (4, [])
    assert run.count("kernels") > 0


def test_without_stop_on_exit_the_duration_decides(workspace):
    script = "(sleep 0.3; exec sleep 0.01) >/dev/null 2>&1 &"
    run = workspace.profile("-x", "false", "-d", "1", "--wait=primary", "sh", "-c", script)
    assert run.count("processes WHERE command = 'sleep 0.01'") == 1


def test_a_suspended_process_is_not_waited_for_without_end(plain):
    process = start_gpu(
        plain, "init start launch=3 stop raise=19", *PROFILER, "--kill=9", faults="flush-hangs"
    )
    run = plain.workspace.finish(process, "out.gpulens")
    assert "No answer from process" in run.stderr
    assert "window-unconfirmed" in run.finding("kernels-missing").fix
    assert run.count("api_calls WHERE launch NOT NULL") == 3


def test_ranges_that_end_after_gpulens_is_killed_are_recovered(plain):
    workspace = plain.workspace
    steps = f"touch=up wait-for=go {THREE_RANGES} sync"
    process = start_gpu(plain, steps, *PROFILER, "--capture-range-end=repeat:2")
    wait_until((workspace.folder / "up").exists)
    os.kill(process.pid, signal.SIGKILL)
    (workspace.folder / "go").touch()
    process.communicate()
    assert workspace.run("recover", *workspace.spools).status == 0
    assert kernel_counts(workspace) == {"out.1.gpulens": 2, "out.2.gpulens": 8}


CAPTURING = """
import sys, threading, time, gpulens, nvtx
assert "duckdb" not in sys.modules
def burn(name, seconds):
    with nvtx.annotate(name):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            sum(range(1000))
def before(): burn("before", 0.2)
def inside(): burn("inside", 0.3)
def after(): burn("after", 0.2)
go = threading.Event()
worker = threading.Thread(target=lambda: (go.wait(), inside()))
worker.start()
before()
try:
    with gpulens.capture():
        go.set(), worker.join(), time.sleep(0.01)
        raise KeyError
except KeyError:
    after()
print("finished")
"""


def test_capture_from_python_bounds_every_kind_of_cpu_event(workspace):
    script = workspace.script(CAPTURING)
    run = workspace.profile(*PROFILER, STOP, "--sampling-frequency=1000", PYTHON, script)
    assert run.stdout == "finished\n"
    assert run.rows("SELECT name FROM nvtx_ranges") == [("inside",)]
    sampled = "samples WHERE stack_id IN (SELECT stack_id FROM stacks WHERE function = '{}')"
    assert run.count(sampled.format("inside")) > 40
    assert run.count(sampled.format("before")) + run.count(sampled.format("after")) == 0
    assert run.count("os_calls WHERE name = 'clock_nanosleep'") == 1
    assert run.value("SELECT min(start_ns) FROM os_calls") >= 0
    assert workspace.finish(workspace.start(launcher=(PYTHON, script))).stdout == "finished\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-c nvtx", "--nvtx-capture NAME"),
        ("-c cudaProfilerApi --capture-range-end=repeat:0", "repeat-shutdown:N"),
        ("-d soon", "500ms"),
        ("-d -1", "500ms"),
        ("-d 1 --kill=sigfoo", "sigterm"),
        ("-x false", "needs --duration"),
        ("--max-size=500", "500MB"),
        ("--keep-last=0", "30s"),
    ],
)
def test_bad_values_are_refused_before_the_run(workspace, flags, message):
    assert message in workspace.refused("profile", *flags.split(), "echo", "ran")
