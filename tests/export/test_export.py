"""`gpulens export`. tools/check_with_peers.py has the checks by Perfetto and nsys-ai themselves."""

import csv
import gzip
import json
import re
import shlex
import sqlite3
from contextlib import closing
from decimal import Decimal
from itertools import combinations

import pyarrow.parquet
import pytest

import gpulens
from gpulens.analysis.stats.catalogue import STATS_TABLES
from gpulens.ingest.foreign.wire import Message, fields
from tests.ingest.test_nsys_captures import source_rows
from tests.support.built_reports import event, launch, nvtx_range, write_report
from tests.support.requirements import CAPTURES, capture
from tests.support.written_captures import written

CUPY = "nsys-sqlite/cupy*/*.sqlite"


@pytest.fixture
def trace(workspace):
    return written("pytorch-2025.json", workspace.folder / "run.json")


def tables_of(path):
    with closing(sqlite3.connect(path)) as database:
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_master")]
        return {name: database.execute(f"SELECT * FROM {name}").fetchall() for name in names}


def test_the_sqlite_export_of_a_real_capture_has_nsyss_own_rows(workspace):
    original, path = capture(CUPY), workspace.folder / "out"
    report = workspace.open(original)
    report.export(path)
    queries = [
        """SELECT start, end, deviceId, streamId, correlationId, globalPid, gridX, blockX,
            registersPerThread, value
            FROM CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds ON id = shortName""",
        """SELECT start, end, bytes, srcKind, dstKind, label FROM CUPTI_ACTIVITY_KIND_MEMCPY
            JOIN ENUM_CUDA_MEMCPY_OPER ON id = copyKind""",
        "SELECT start, end, eventClass, globalTid, correlationId FROM CUPTI_ACTIVITY_KIND_RUNTIME",
        """SELECT start, end, globalTid, coalesce(text, value) FROM NVTX_EVENTS
            LEFT JOIN StringIds ON id = textId WHERE eventType = 59""",
        """SELECT start, stackDepth, value FROM COMPOSITE_EVENTS
            JOIN SAMPLING_CALLCHAINS c USING (id) JOIN StringIds s ON s.id = symbol""",
        *(
            f"SELECT * FROM ENUM_{name}"
            for name in ("CUDA_MEMCPY_OPER", "CUDA_MEM_KIND", "CUPTI_SYNC_TYPE")
        ),
    ]
    for query in queries:
        assert sorted(source_rows(path, query)) == sorted(source_rows(original, query)) != [], query
    again = workspace.open(path)
    for name in STATS_TABLES:
        assert again.stats(name).rows == report.stats(name).rows, name


def test_no_export_holds_the_recorded_environment(workspace):
    assert b"planted-value-0000" in capture(CUPY).read_bytes()
    report = workspace.open(capture(CUPY))
    for export_type in ("sqlite", "perfetto", "csv", "folded"):
        report.export(workspace.folder / "out" / export_type, export_type)
    files = [path for path in (workspace.folder / "out").rglob("*") if path.is_file()]
    assert [path for path in files if b"planted-value" in path.read_bytes()] == []


def test_every_published_export_command(workspace, trace):
    capture(CUPY)
    lines = (CAPTURES.parent / "cases" / "command-lines.txt").read_text().splitlines()
    [line] = [line for line in lines if line.startswith("nsys export")]
    assert workspace.run(*shlex.split(line.replace("REPORT", trace.name))[1:]).status == 0
    tables = tables_of(workspace.folder / "target/profiling/kernels_only")
    assert set(tables) == {"CUPTI_ACTIVITY_KIND_KERNEL", "StringIds"}
    assert len(tables["CUPTI_ACTIVITY_KIND_KERNEL"]) == 3


def test_perfetto_slices_nest_and_flows_lead_to_kernels(workspace):
    on_gpu = {"device_id": 0, "stream": 7}
    path = write_report(
        workspace.folder / "small.gpulens",
        kernels=[
            event(f"k{n}", 100 * n, 100 * n + 150, correlation_id=n, **on_gpu) for n in (1, 2, 3)
        ]
        + [event("other", 100, 200, 2, correlation_id=1, **on_gpu)],
        api_calls=[launch(1, -20, -10), launch(2, 5, 15), launch(3, 301, 310)],
        nvtx_ranges=[nvtx_range("a", -30, 10), nvtx_range("b", 0, 50, domain="d")],
    )
    run = workspace.run("export", "-t", "perfetto", "-o", "-", path)
    events = json.loads(run.stdout, parse_float=Decimal)["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert len(slices) == 9
    assert min(event["ts"] for event in slices) == 0
    for first, second in combinations(sorted(slices, key=lambda e: (e["ts"], -e["dur"])), 2):
        if first["tid"] == second["tid"] and second["ts"] < first["ts"] + first["dur"]:
            assert first["cat"] != "kernel"
            assert second["ts"] + second["dur"] <= first["ts"] + first["dur"]
    assert len({event["tid"] for event in slices if event["name"].startswith("k")}) == 2
    launched = {e["bind_id"]: e["args"]["correlation"] for e in slices if e.get("flow_out")}
    flows = {e["name"]: launched[e["bind_id"]] for e in slices if e.get("flow_in")}
    assert flows == {"k1": 1, "k2": 2}


def test_folded_stacks_weigh_gpu_time_or_samples(workspace, trace):
    workspace.open(trace).export(workspace.folder / "gpu.gz", "folded")
    assert gzip.decompress((workspace.folder / "gpu.gz").read_bytes()).decode().splitlines() == [
        "AddmmBackward0;gradient(float*) 10000",
        "[CUDA memset] 1000",
        "step (train.py:10);[CUDA memcpy Device-to-Host] 2000",
        "step (train.py:10);ncclDevKernel_AllGather_RING_LL(Args) 30000",
        "step (train.py:10);nn.Module: Linear_0;forward (torch/nn/modules/linear.py:124);"
        "<built-in method linear of type object>;void blas::gemm<float>(float*) 40001",
    ]
    path = written("nsys.sql", workspace.folder / "nsys")
    run = workspace.run("export", "-t", "folded", "--stacks", "cpu", "-o", "-", path)
    assert run.stdout == "main (app.out);read (app.out) 1\n"


def test_a_graph_that_was_traced_whole_is_folded_too(workspace):
    path = write_report(
        workspace.folder / "graphs.gpulens",
        nvtx_ranges=[nvtx_range("decode", 0, 50)],
        api_calls=[launch(1, 10, 20) | {"name": "cudaGraphLaunch"}],
        graph_runs=[event("Graph 3", 100, 800, correlation_id=1, device_id=0, stream=7)],
    )
    assert workspace.run("export", "-t", "folded", "-o", "-", path).stdout == "decode;Graph 3 700\n"


def test_pprof_has_the_folded_stacks(workspace, trace):
    def numbers(packed):
        varints = re.findall(rb"[\x80-\xff]*[\x00-\x7f]", packed)
        return [value for _, value in fields(b"".join(b"\x08" + n for n in varints))]

    for path, kind in ((trace, "gpu"), (written("nsys.sql", workspace.folder / "nsys"), "cpu")):
        workspace.run("export", "-t", "pprof", "-f", "true", "-o", "out.pb.gz", path)
        profile = Message(gzip.decompress((workspace.folder / "out.pb.gz").read_bytes()))
        strings = [text.decode() for text in profile.all(6)]
        types = [strings[Message(each).integer(1)] for each in profile.all(1)]
        names = {m.integer(1): strings[m.integer(2)] for m in map(Message, profile.all(5))}
        at = {m.integer(1): names[m.message(4).integer(1)] for m in map(Message, profile.all(4))}
        place = types.index({"gpu": "gpu", "cpu": "samples"}[kind])
        found = sorted(
            f"{';'.join(at[n] for n in reversed(numbers(sample.content(1))))} {weight}"
            for sample in map(Message, profile.all(2))
            if (weight := numbers(sample.content(2))[place])
        )
        folded = workspace.run("export", "-t", "folded", "--stacks", kind, "-o", "-", path).stdout
        assert found == sorted(re.sub(r" \([\w./:]+\)", "", folded).splitlines())
        assert strings[profile.integer(14)] == "gpu"


def test_every_type_can_be_cut(workspace, trace):
    report, folder = workspace.open(trace), workspace.folder
    for export_type in ("sqlite", "perfetto", "parquet", "folded"):
        report.export(folder / export_type, export_type, filter_time="65us/80us")
    for name in ("sqlite", "perfetto"):
        assert workspace.open(name).sql("SELECT short_name FROM kernels").rows == [("gradient",)]
    table = pyarrow.parquet.read_table(folder / "parquet" / "kernels.parquet")
    assert table.to_pylist() == report.sql("FROM kernels WHERE short_name = 'gradient'").to_dicts()
    assert (folder / "folded").read_text() == "AddmmBackward0;gradient(float*) 10000\n"
    workspace.run("export", "-t", "csv", "--filter-nvtx", "gloo:barrier", trace)
    assert not (folder / "run.csvdir" / "kernels.csv").exists()
    with (folder / "run.csvdir" / "collectives.csv").open() as file:
        assert [row["kind"] for row in csv.DictReader(file)] == ["barrier"]


def test_replacing_a_folder_removes_the_old_export_and_nothing_else(workspace, trace):
    report, folder = workspace.open(trace), workspace.folder / "out"
    report.export(folder, "csv")
    (folder / "notes.csv").touch()
    report.export(folder, "csv", tables=["KERNELS", "^samp"], overwrite=True)
    assert {path.name for path in folder.iterdir()} == {"notes.csv", "kernels.csv", "samples.csv"}


def test_a_refused_export_leaves_nothing(workspace, trace):
    refusals = [
        ("taken", {}, "Add `-f true`"),
        ("run.json", {"overwrite": True}, "is the input"),
        ("tmp", {"overwrite": True}, "not a regular file"),
        ("taken/out", {}, "Cannot write"),
        ("out", {"type": "sqlit"}, "Did you mean sqlite"),
        ("out", {"type": "hdf"}, "does not write nsys's hdf"),
        ("out", {"tables": "StringIdz"}, "Did you mean StringIds"),
        ("out", {"type": "folded", "stacks": "cpu"}, "has no CPU samples"),
        ("out", {"filter_time": "5s/6s"}, "The events run from 0 ns to 200.0 us"),
    ]
    workspace.script("mine", "taken")
    report, folder = workspace.open(trace), workspace.folder
    before = {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
    for name, options, message in refusals:
        with pytest.raises(gpulens.GpulensError, match=message):
            report.export(folder / name, **options)
        assert {p: p.is_file() and p.read_bytes() for p in folder.rglob("*")} == before, name


def test_a_recording_leaves_the_exports_asked_for(plain):
    workspace = plain.workspace
    workspace.script("mine", "run0.folded")
    flags = ("--stats=true", "--export=perfetto,folded", "--cuda-memory-usage=true")
    flags += ("--cuda-um-gpu-page-faults=true", "--gpu-metrics-devices=all")
    run = plain.gpu("init launch=2 managed=4096 allocate=9 sync sleep-ms=1000", flags=flags)
    assert "no folded export of this run" in run.stderr
    assert (workspace.folder / "run0.folded").read_text() == "mine"
    tables = tables_of(workspace.folder / "run0.sqlite")
    assert len(tables["CUPTI_ACTIVITY_KIND_KERNEL"]) == 2
    assert len(tables["CUDA_UM_GPU_PAGE_FAULT_EVENTS"]) == run.count("page_faults") > 0
    assert 9 in [row[6] for row in tables["CUDA_GPU_MEMORY_USAGE_EVENTS"]]
    events = json.loads((workspace.folder / "run0.perfetto.json").read_text())["traceEvents"]
    assert sum(event.get("cat") == "kernel" for event in events) == 2
    assert sum(event["ph"] == "C" for event in events) == run.count("gpu_metrics") > 0
    assert "does not write nsys's hdf" in workspace.refused("profile", "--export=hdf", "true")
