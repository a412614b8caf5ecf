"""Builds the simulated GPU, the test programs and the sanitized collectors. Run as a module."""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.simulated_gpu.sdks import BUILD, BUILD_SDK, NEWEST, ROOT, SDKS, TOOLS

HERE = Path(__file__).parent
DOUBLED_RELEASES = ("11.8", "12.9", "13.0", NEWEST)
RELEASES_WITH_COUNTERS = ("12.9", NEWEST)
#: The last release that knows Volta. It schedules metrics without a driver.
CATALOGUE_SDK = SDKS["12.9"]
FAMILIES = (
    "API Kernel Memcpy MemcpyPtoP Memset Synchronization Overhead Device Context Stream "
    "GraphTrace Memory UnifiedMemoryCounter"
)
SANITIZERS = {"asan": "address,undefined", "tsan": "thread"}
_TOOLS = Path(sys.executable).parent


@dataclass(frozen=True)
class Flavour:
    """One build of everything native: `plain`, or a key of SANITIZERS."""

    name: str

    @property
    def folder(self):
        return BUILD / self.name

    @property
    def collector(self):
        return self.folder / "collector" / "libgpulens.so"

    def program(self, name):
        return self.folder / name

    def double(self, release):
        return self.folder / release / SDKS[release].library.name

    @property
    def releases(self):
        return DOUBLED_RELEASES if self.name == "plain" else (NEWEST,)


PLAIN = Flavour("plain")
FLAVOURS = [PLAIN, *map(Flavour, SANITIZERS)]


def _write_if_changed(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def _release_header(sdk):
    functions = [
        f'{{{str(domain == "runtime").lower()}, {number}, "{name}"}},'
        for domain in ("driver", "runtime")
        for name, number in re.findall(
            r"TRACE_CBID_(_*cu\w+)\s*=\s*(\d+)", sdk.header(f"cupti_{domain}_cbid.h")
        )
    ]
    real_library = sdk.library if sdk.parses_without_driver else ""
    return "\n".join(
        [
            *(f"using Newest{name} = {sdk.newest_struct(name)};" for name in FAMILIES.split()),
            f'constexpr const char* kRealLibrary = "{real_library}";',
            "struct NamedFunction { bool is_runtime; uint32_t id; const char* name; };",
            "constexpr NamedFunction kFunctions[] = {",
            *functions,
            "};\n",
        ]
    )


def _link_catalogue(folder):
    for library in CATALOGUE_SDK.library.parent.glob("libnvperf_*.so"):
        (folder / library.name).unlink(missing_ok=True)
        (folder / library.name).symlink_to(library)


def _rules(flavour):
    """Yields each output with its sources, its SDK, its other flags and the libraries it needs."""
    shared = ["-shared", "-fPIC", "-Wl,-Bsymbolic"]
    driver = flavour.folder / "driver" / "libcuda.so.1"
    # NVIDIA's libraries have no lines either, and each file with lines costs a recording a run of
    # addr2line.
    no_lines = ["-g0"]
    flags = [*shared, *no_lines, f"-Wl,-soname,{driver.name}"]
    yield driver, [HERE / "driver.cpp", HERE / "replay.cpp"], BUILD_SDK, flags, []
    yield flavour.program("gpu_program"), [HERE / "gpu_program.cpp"], BUILD_SDK, no_lines, [driver]
    for release in flavour.releases:
        double = flavour.double(release)
        _write_if_changed(double.with_name("release.h"), _release_header(SDKS[release]))
        flags = [*shared, *no_lines, f"-Wl,-soname,{double.name}", f"-I{double.parent}"]
        sources = [HERE / "cupti_double.cpp"]
        if release in RELEASES_WITH_COUNTERS:
            _link_catalogue(double.parent)
            parts = ("counters", "range_profiler", "pc_sampling", "pm_sampling")
            sources += [HERE / f"{part}.cpp" for part in parts]
            flags.append(f'-DSIMULATED_CATALOGUE="{CATALOGUE_SDK.library}"')
        yield double, sources, SDKS[release], flags, []
    other = flavour.program("other_client.so")
    yield other, [HERE / "other_client.cpp"], SDKS[NEWEST], shared, [flavour.double(NEWEST)]
    if flavour == PLAIN:
        yield driver.with_name("libnvidia-ml.so.1"), [HERE / "nvml.cpp"], BUILD_SDK, shared, []
    for source in sorted((ROOT / "tests" / "programs").glob("*.cpp")):
        is_library = source.stem.startswith("lib")
        output = flavour.program(source.stem + (".so" if is_library else ""))
        yield output, [source], BUILD_SDK, shared if is_library else [], []


def _ninja_file():
    lines = ["rule compile", "  command = $command"]
    headers = " ".join(map(_escaped, HERE.glob("*.h")))
    for flavour in FLAVOURS:
        sanitize = SANITIZERS.get(flavour.name)
        common = ["c++", "-std=c++17", "-O1", "-g1", "-pthread", "-Wall", "-Wextra", "-Werror"]
        common += [f"-fsanitize={sanitize}", "-fno-sanitize-recover=all"] if sanitize else []
        for output, sources, sdk, flags, libraries in _rules(flavour):
            linking = [f"-Wl,-rpath,{library.parent}" for library in libraries]
            words = [*common, *flags, *sdk.include_flags, *sources, *libraries, *linking]
            command = shlex.join(map(str, [*words, "-ldl", "-o", output]))
            inputs = " ".join(map(_escaped, [*sources, *libraries]))
            lines.append(f"build {_escaped(output)}: compile {inputs} | {headers}")
            lines.append(f"  command = {command.replace('$', '$$')}")
    return "\n".join(lines) + "\n"


def _escaped(path):
    return re.sub(r"([$ :])", r"$\1", str(path))


def _run_quietly(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)


def build(flavours=FLAVOURS):
    for sdk in (*SDKS.values(), TOOLS):
        sdk.download()
    _write_if_changed(BUILD / "build.ninja", _ninja_file())
    outputs = [rule[0] for flavour in flavours for rule in _rules(flavour)]
    _run_quietly(_TOOLS / "ninja", "-C", BUILD, *outputs)
    for flavour in flavours:
        if flavour.name in SANITIZERS:
            folder = flavour.collector.parent
            _run_quietly(
                *(_TOOLS / "cmake", "-S", ROOT / "collector", "-B", folder, "-GNinja"),
                f"-DCMAKE_MAKE_PROGRAM={_TOOLS / 'ninja'}",
                "-DCMAKE_CXX_FLAGS=-O1 -g1",
                f"-DGPULENS_SANITIZE={SANITIZERS[flavour.name]}",
                f"-DGPULENS_NVIDIA_INCLUDE={BUILD_SDK.folder}/nvidia/cu13/include",
            )
            _run_quietly(_TOOLS / "ninja", "-C", folder)


if __name__ == "__main__":
    build([Flavour(name) for name in sys.argv[1:]] or FLAVOURS)
