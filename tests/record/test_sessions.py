"""Live control of a running program, the flight recorder, and the size limit."""

import json
import os
import re
import signal
import socket
import subprocess
import time

import pytest

from tests.support.requirements import require
from tests.support.workspace import PYTHON, wait_until

QUIET = "--explain=false"
#: Prints its number for each line on stdin, and marks ranges all the while.
SERVER = """
import itertools, os, select, sys, nvtx
for number in itertools.count():
    for _ in range(int(sys.argv[1])):
        with nvtx.annotate("tick", payload=number):
            pass
    if select.select([0], [], [], 0.002)[0]:
        if os.read(0, 1) != b"\\n":
            os.abort()
        print(number, flush=True)
"""


def sessions(workspace):
    return json.loads(workspace.run("sessions", "list", "-f", "json").stdout)


def wait_for_sessions(workspace, count=1):
    wait_until(lambda: len(list(workspace.folder.glob(".sessions/*.name"))) == count)


def control(workspace, *arguments, report=None, **options):
    run = workspace.run(*arguments, **options)
    assert run.status == 0, run.stderr
    run.report = report and workspace.open(report)
    return run


def ask(server):
    print(file=server.stdin, flush=True)
    return int(server.stdout.readline())


def spool_bytes(workspace):
    total = 0
    for path in workspace.temporary.glob("gpulens-spool-*/*.*"):
        try:
            total += path.stat().st_size if path.suffix in (".segment", ".chunk", ".spare") else 0
        except FileNotFoundError:
            continue
    return total


def test_a_server_is_captured_twice_and_then_killed(plain):
    workspace, program = plain.workspace, plain.flavour.program("gpu_program")
    server = workspace.start(
        "launch",
        "--session-new",
        "web",
        program,
        "init",
        "touch=up",
        "serve=never",
        **plain.options(),
    )
    wait_until((workspace.folder / "up").exists)
    [listed] = sessions(workspace)
    assert (listed["name"], listed["state"], listed["program"]) == (
        "web",
        "waiting for start",
        "gpu_program",
    )
    assert "gpulens start" in workspace.refused("stop")
    # A second shell has neither the server's TMPDIR nor its folder.
    elsewhere = {"env": {"TMPDIR": "/nowhere"}}
    for name in ("first", "second"):
        control(workspace, "start", "--session=web", "-o", name, "--stats=true", **elsewhere)
        assert re.search(r"recording +\d+ +web", workspace.run("sessions", "list").stdout)
        run = control(
            workspace, "stop", "--session", listed["id"], report=f"{name}.gpulens", **elsewhere
        )
        assert f"Wrote {name}.gpulens" in run.stderr
        assert "demo::scale" in run.stdout
        assert run.count("kernels") > 10
        assert run.unpaired_in_window == []
        assert (run.rows("SELECT pid FROM processes"), run.problems) == ([(listed["pid"],)], [])
    os.kill(listed["pid"], signal.SIGKILL)
    assert workspace.finish(server).status == 128 + signal.SIGKILL
    assert sorted(path.name for path in workspace.folder.glob("*.gpulens")) == [
        "first.gpulens",
        "second.gpulens",
    ]
    assert (sessions(workspace), workspace.spools) == ([], [])


def test_later_reports_under_one_name_are_numbered(workspace):
    server = workspace.start("launch", QUIET, "cat")
    wait_for_sessions(workspace)
    (workspace.folder / "older.gpulens").touch()
    assert "exists" in workspace.refused("start", "-o", "older")
    for command in ("start -o a", "stop", "start -o b", "stop -o a", "start -o a"):
        control(workspace, *command.split())
    workspace.finish(server)
    names = {path.stem for path in workspace.folder.glob("*.gpulens")}
    assert names == {"older", "a", "a.2", "a.3"}


def test_start_later_waits_and_start_can_arm_a_range(plain):
    workspace, program = plain.workspace, plain.flavour.program("gpu_program")
    steps = "init start launch=1 stop touch=up wait-for=go start launch=2 stop launch=4 serve=never"
    server = workspace.start(
        "profile", QUIET, "-Y", "true", "-o", "out", program, *steps.split(), **plain.options()
    )
    wait_until((workspace.folder / "up").exists)
    armed = control(
        workspace, "start", "-c", "cudaProfilerApi", "--capture-range-end=stop", "--sample=none"
    )
    assert "--sample has no effect" in armed.stderr
    assert "already" in workspace.refused("start")
    (workspace.folder / "go").touch()
    wait_until((workspace.folder / "out.gpulens").exists)
    control(workspace, "start")
    control(workspace, "shutdown")
    run = workspace.finish(server, "out.gpulens")
    assert (run.status, run.count("kernels")) == (0, 2)
    assert len(workspace.open("out.2.gpulens").sql("FROM kernels")) > 0


def test_sessions_are_chosen_by_name_and_ranks_that_share_one_go_together(workspace):
    assert "gpulens launch" in workspace.refused("start")
    launched = [
        workspace.start("launch", QUIET, "--session-new", name, "cat", env=env)
        for name, env in [
            ("solo", {}),
            *(("job", {"RANK": rank, "WORLD_SIZE": 2}) for rank in (0, 1)),
        ]
    ]
    wait_for_sessions(workspace, 3)
    assert "--session with one of" in workspace.refused("start")
    assert "Did you mean solo?" in workspace.refused("start", "--session=sol")
    assert "already" in workspace.refused("launch", "--session-new=solo", "true")
    control(workspace, "start", "--session=job", "-o", "r%q{RANK}")
    control(workspace, "stop", "--session=job")
    assert [
        workspace.open(f"r{n}.gpulens").sql("SELECT rank FROM processes").rows for n in (0, 1)
    ] == [[(0,)], [(1,)]]
    assert "There is no report" in workspace.finish(launched[0]).stderr
    os.killpg(launched[1].pid, signal.SIGKILL)
    launched[1].wait()
    assert len(sessions(workspace)) == 1


def test_only_the_owner_controls_a_session(workspace):
    require(os.geteuid() == 0, "being a second user needs root")
    server = workspace.start("launch", "cat")
    wait_for_sessions(workspace)
    folder = workspace.folder / ".sessions"
    [path] = folder.glob("*.socket")
    assert folder.stat().st_mode & 0o777 == 0o700
    # Even with the folder and socket opened up, the session itself refuses.
    folder.chmod(0o777), path.chmod(0o777)
    stranger = f"""import os, socket
os.setuid(54321)
connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
connection.connect({path.name!r})
connection.send(b'{{"action": "shutdown", "kill_signal": 9}}')
print(connection.recv(999))"""
    assert "Only the user who started" in subprocess.check_output(
        [PYTHON, "-c", stranger], cwd=folder, text=True
    )
    assert sessions(workspace) == []
    assert "mode 700" in workspace.refused("launch", "true")
    assert server.poll() is None


def test_a_garbled_or_silent_caller_does_not_disturb_a_session(workspace, monkeypatch):
    workspace.start("launch", "cat")
    wait_for_sessions(workspace)
    monkeypatch.chdir(workspace.folder / ".sessions")
    [name] = (name for name in os.listdir() if name.endswith(".socket"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as silent:
        silent.connect(name)
        for message in (b"\xff", b"[1]", b"{}", b'{"action": "start"}'):
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as caller:
                caller.connect(name)
                caller.send(message)
                assert b"error" in caller.recv(999)
        assert [session["state"] for session in sessions(workspace)] == ["waiting for start"]


def ticks(run):
    [(first, last, distinct, length_ns)] = run.rows("""SELECT min(payload_int), max(payload_int),
        count(DISTINCT payload_int), max(start_ns) FROM nvtx_ranges""")
    assert distinct == last - first + 1
    return first, last, length_ns / 1e9


@pytest.mark.timing
def test_the_flight_recorder_writes_the_last_stretch_on_demand_and_on_a_crash(workspace):
    server = workspace.start(
        "profile",
        QUIET,
        "--keep-last=0.5s",
        "--max-size=16MB",
        "-o",
        "out",
        PYTHON,
        workspace.script(SERVER),
        100,
    )
    ask(server)
    time.sleep(1)
    before = ask(server)
    first, last, seconds = ticks(
        control(workspace, "snapshot", "--keep=9", "-o", "now", report="now.gpulens")
    )
    assert 0 < first <= last >= before
    assert 0.3 < seconds <= 0.5
    before = ask(server)
    run = workspace.finish(server, "out.gpulens", stdin="!")
    assert (run.status, run.problems) == (128 + signal.SIGABRT, [])
    assert last < ticks(run)[0] <= before <= ticks(run)[1]


@pytest.mark.parametrize("flags", [(), ("--keep-last=1h",)], ids=["plain", "flight"])
def test_max_size_bounds_the_spool(workspace, flags):
    server = workspace.start(
        "profile",
        QUIET,
        "--max-size=2MB",
        *flags,
        "-o",
        "out",
        PYTHON,
        workspace.script(SERVER),
        200,
    )
    largest = 0
    # Five times the limit.
    while (before := ask(server)) < 1000:
        largest = max(largest, spool_bytes(workspace))
    run = workspace.finish(server, "out.gpulens")
    assert 500_000 < largest <= 2_000_000
    assert run.problems == ["size-limit-reached"]
    first, last, _ = ticks(run)
    assert (first > 0, last >= before) == (bool(flags), bool(flags))


def test_the_flight_recorder_keeps_a_crash_that_workers_outlive(plain):
    script = (
        f"sleep 1.5 & exec {plain.flavour.program('gpu_program')} init launch=50 sync "
        "sleep-ms=100 raise=9"
    )
    flags = ("--keep-last=0.7", "--cuda-flush-interval=10")
    run = plain.workspace.profile(*flags, "sh", "-c", script, status=137, **plain.options())
    assert run.count("kernels") == 50


def test_start_with_a_duration_leaves_the_server_running(workspace):
    server = workspace.start("launch", QUIET, "-o", "out", "cat")
    wait_for_sessions(workspace)
    control(workspace, "start", "-d", "0.1")
    wait_until((workspace.folder / "out.gpulens").exists)
    assert workspace.finish(server, stdin="alive").stdout == "alive"


def test_at_the_size_limit_every_launch_still_has_its_kernel(plain):
    run = plain.gpu(
        "init " + "runtime-launch=500 sync sleep-ms=15 " * 60,
        flags=("--max-size=4MB", "--cuda-flush-interval=10"),
    )
    assert run.problems == ["size-limit-reached"]
    launches = run.count("api_calls WHERE launch NOT NULL")
    assert 5_000 < launches < 30_000
    assert (
        run.count("api_calls ANTI JOIN kernels USING (correlation_id) WHERE launch NOT NULL") == 0
    )
    # The launch that was under way at the limit may have left only its kernel.
    assert run.count("kernels") <= launches + 1


def test_a_waiting_server_does_not_fill_its_spool(workspace):
    script = (
        "import nvtx\nfor step in range(200_000): nvtx.push_range(f'step {step}'), "
        "nvtx.pop_range()\nprint(flush=True), input()"
    )
    server = workspace.start("launch", PYTHON, "-c", script)
    server.stdout.readline()
    assert spool_bytes(workspace) < 1_000_000
