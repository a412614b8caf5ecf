"""Runs the real command in a folder of its own."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import gpulens
from tests.simulated_gpu.build import PLAIN
from tests.simulated_gpu.sdks import NEWEST
from tests.support.warm_command import NO_RANDOM_ADDRESSES, WarmProcess, can_be_warm

GPULENS = str(Path(sys.executable).with_name("gpulens"))
PYTHON = sys.executable
_PR_SET_PTRACER = 0x59616D61


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    report: gpulens.Report | None = None

    def rows(self, query, *parameters):
        return self.report.sql(query, parameters).rows

    def value(self, query, *parameters):
        [(value,)] = self.rows(query, *parameters)
        return value

    @property
    def unpaired_in_window(self):
        """Kernels and launches without each other, but for those that the window's edges cut."""
        return self.rows(
            """SELECT correlation_id FROM kernels k
            FULL JOIN (FROM api_calls WHERE launch NOT NULL) c USING (correlation_id)
            QUALIFY k.start_ns IS NULL OR c.start_ns IS NULL
                AND correlation_id NOT IN (min(correlation_id) OVER (), max(correlation_id) OVER ())
            """
        )

    def count(self, view):
        return self.value(f"SELECT count(*) FROM {view}")

    def finding(self, cause_id):
        [found] = [found for found in self.report.findings if found.id == cause_id]
        return found

    @property
    def problems(self):
        return [found.id for found in self.report.findings if found.severity != "info"]


class Workspace:
    def __init__(self, folder):
        self.folder = folder
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        path = [entry for entry in os.get_exec_path() if not Path(entry, "nsys").exists()]
        self.environment = {
            "PATH": os.pathsep.join(path),
            "HOME": str(folder),
            "TMPDIR": str(self.temporary),
            "GPULENS_SESSION_DIR": str(folder / ".sessions"),
            "LANG": "C.UTF-8",
            "GPULENS_CACHE_DIR": os.environ.get("GPULENS_CACHE_DIR", ""),
        }
        self._started = []
        self._reports = []

    def start(self, *arguments, env=None, launcher=(), **options):
        """In a session of its own, so that signals to its group reach nothing else."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*launcher, GPULENS, *map(str, arguments)],
            env=self._with(env),
            cwd=self.folder,
            text=True,
            start_new_session=True,
            **(pipes | options),
        )
        self._started.append(process)
        return process

    def start_target(self, *command, env=None, launcher=()):
        """Starts a program without gpulens. Under Yama, it lets gpulens attach to it."""
        allow = ctypes.CDLL(None).prctl
        process = subprocess.Popen(
            [*launcher, *map(str, command)],
            env=self._with(env),
            cwd=self.folder,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: allow(_PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0),
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )
        self._started.append(process)
        return process

    def python(self, text, report=None, *arguments, **options):
        """Runs a script without gpulens's launcher. It must succeed."""
        target = self.start_target(PYTHON, self.script(dedent(text)), *arguments, **options)
        run = self.finish(target)
        assert run.status == 0, run.stderr
        run.report = report and self.open(report)
        return run

    def attach(self, target, *flags, seconds=0.3, **options):
        name = f"run{len(self._started)}.gpulens"
        flags = ("--explain=false", "-d", seconds, "-o", name, *flags)
        run = self.run("attach", *flags, target.pid, **options)
        assert run.status == 0, run.stderr
        run.report = self.open(name)
        return run

    def start_warm(self, *arguments, **options):
        """`start` at half the cost, for a test that is not about how gpulens starts or ends."""
        if not can_be_warm(**options):
            return self.start(*arguments, **options)
        command, environment = [GPULENS, *map(str, arguments)], self._with(options.get("env"))
        self._started.append(
            WarmProcess(command, environment, self.folder, options.get("launcher"))
        )
        return self._started[-1]

    def _with(self, env):
        return self.environment | {name: str(value) for name, value in (env or {}).items()}

    def finish(self, process, report=None, stdin=None):
        stdout, stderr = process.communicate(stdin, timeout=200)
        assert "Traceback" not in stderr or "KeyboardInterrupt" in stderr, stderr
        assert "bug in gpulens" not in stderr, stderr
        assert "BREACHED" not in stderr, stderr
        assert "Sanitizer" not in stderr, stderr
        assert "runtime error" not in stderr, stderr
        return Run(process.returncode, stdout, stderr, report and self.open(report))

    def open(self, name):
        self._reports.append(gpulens.open(self.folder / name))
        return self._reports[-1]

    def run(self, *arguments, stdin=None, **options):
        return self.finish(self.start_warm(*arguments, **options), stdin=stdin)

    def profile(self, *arguments, status=0, stdin=None, **options):
        name = f"run{len(self._started)}.gpulens"
        run = self.run("profile", "--explain=false", "-o", name, *arguments, stdin=stdin, **options)
        assert run.status == status, run.stderr
        run.report = self.open(name)
        return run

    def refused(self, *arguments, **options):
        """The message of a command that must fail as bad input."""
        run = self.run(*arguments, **options)
        assert (run.status, run.stdout) == (2, ""), run.stderr
        return run.stderr

    def script(self, text, name="script.py"):
        path = self.folder / name
        path.write_text(text)
        return path

    @property
    def spools(self):
        return list(self.temporary.glob("gpulens-spool-*"))

    def close(self):
        for report in self._reports:
            report.close()
        for process in self._started:
            if process.poll() is None:
                # A warm command may have ended since, and its server have reaped it.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


class Native:
    """Profiles the native test programs, with the collector and the programs of one flavour."""

    def __init__(self, workspace, flavour):
        self.workspace = workspace
        self.flavour = flavour
        self.other_client = flavour.program("other_client.so")

    def options(self, faults="", release=NEWEST, env=None):
        environment = {
            "LD_LIBRARY_PATH": self.flavour.folder / "driver",
            "SIMULATED_GPU": faults,
            **({"GPULENS_CUPTI": self.flavour.double(release)} if release else {}),
            **({"GPULENS_COLLECTOR": self.flavour.collector} if self.flavour != PLAIN else {}),
            # Our flush thread is rightly still there when a program ends or forks.
            "TSAN_OPTIONS": "die_after_fork=0:atexit_sleep_ms=0",
            "ASAN_OPTIONS": "intercept_tls_get_addr=0",
            **(env or {}),
        }
        # GCC 12's sanitizers predate the address-space randomisation of current kernels.
        launcher = NO_RANDOM_ADDRESSES if self.flavour != PLAIN else ()
        return {"env": environment, "launcher": launcher}

    def profile(self, program, *arguments, status=0, flags=(), **options):
        command = (self.flavour.program(program), *arguments)
        return self.workspace.profile(*flags, *command, status=status, **self.options(**options))

    def gpu(self, steps, **options):
        return self.profile("gpu_program", *steps.split(), **options)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
