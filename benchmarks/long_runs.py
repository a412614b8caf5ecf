"""Whether a spool and gpulens itself stay flat while threads and children come and go."""

from __future__ import annotations

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import gpulens
from benchmarks.measure import GPULENS, Result, run
from tests.simulated_gpu.build import PLAIN

_PROGRAM = PLAIN.program("spool_program")
_ROUNDS, _THREADS, _CHILDREN, _NAMES = 100, 1_000, 100, 30_000
_WAYS = {"Flight recorder": "--keep-last=1s", "Waiting for --delay": "--delay=10h"}
_MEASURES = ("spool MB", "spool files", "MB of gpulens's memory")
_WHOLE_REQUESTS = """SELECT count(*), count(*) FILTER (
        r.name = 'request' AND t.name LIKE 'worker-%' AND p.name = 'spool_program' AND EXISTS (
            FROM os_calls c JOIN stacks s USING (stack_id)
            WHERE c.tid = r.tid AND s.function = 'serve_request'))
    FROM nvtx_ranges r LEFT JOIN threads t USING (process_id, tid)
        LEFT JOIN processes p USING (process_id)
    WHERE r.tid <> p.pid AND NOT r.cut AND r.start_ns > 0"""


def churn(scratch: Path) -> Iterator[Result]:
    """Each round also goes through the same 30,000 names."""
    steps = [f"names={_NAMES}", f"children={_CHILDREN}", f"threads={_THREADS}"] * _ROUNDS
    size = f"{_ROUNDS * _THREADS:,} threads and {_ROUNDS * _CHILDREN:,} children"
    for way, flag in _WAYS.items():
        report = scratch / f"{flag.partition('=')[0].strip('-')}.gpulens"
        readings = _watch(scratch / "spools", flag, "-o", report, _PROGRAM, *steps)
        for index, measure in enumerate(_MEASURES):
            # Means, since the peaks follow the machine's other work.
            quarter = len(readings) // 4
            early, late = (
                sum(reading[index] for reading in part) / quarter
                for part in (readings[quarter : 2 * quarter], readings[-quarter:])
            )
            yield Result(
                f"{way} over {size}, {measure}",
                late / early,
                "times as much in the last quarter as in the second",
                at_most=1.25,
                beside=f"{late:,.1f} beside {early:,.1f}",
            )
    with gpulens.open(scratch / "keep-last.gpulens") as opened:
        [(requests, whole)] = opened.sql(_WHOLE_REQUESTS).rows
    yield Result(
        "Flight recorder, the last second's requests with their name, stack, thread and process",
        100 * whole / requests,
        "%",
        at_least=100,
        beside=f"{requests:,} requests",
    )


def live_threads(scratch: Path) -> Iterator[Result]:
    step = "live-threads=5000"
    bare = run(_PROGRAM, step).stdout.split()
    ours = run(GPULENS, "profile", "--explain=false", "-o", scratch / "r", _PROGRAM, step)
    for index, unit in enumerate(("mappings", "kB of address space")):
        yield Result(
            "Each of 5,000 live threads with a range, an OS call and a 64 kB stack",
            float(ours.stdout.split()[index]),
            unit,
            beside=f"{bare[index]} bare",
        )


def _watch(spools: Path, *arguments: str | Path) -> list[tuple[float, int, float]]:
    """The measures, five times a second for as long as the program runs."""
    command = (GPULENS, "profile", "--explain=false", "--spool-dir", spools, *arguments)
    readings = []
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as process:
        while process.poll() is None:
            time.sleep(0.2)
            with contextlib.suppress(OSError):
                pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
                sizes = list(_file_sizes(spools))
                if _runs_program(process.pid):
                    memory_mb = pages * os.sysconf("SC_PAGE_SIZE") / 1e6
                    readings.append((sum(sizes) / 1e6, len(sizes), memory_mb))
    assert process.returncode == 0
    return readings


def _runs_program(pid: int) -> bool:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return any(Path(f"/proc/{child}/exe").resolve() == _PROGRAM.resolve() for child in children)


def _file_sizes(spools: Path) -> Iterator[int]:
    for spool in spools.iterdir():
        for entry in os.scandir(spool):
            with contextlib.suppress(FileNotFoundError):
                yield entry.stat().st_size
