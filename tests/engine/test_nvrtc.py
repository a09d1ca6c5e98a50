"""Every kernel compiles for every supported architecture. NVRTC needs no card."""

import re

import pytest

from gpuens.engine.cuda import source, totals
from gpuens.engine.cuda.source import Kernel

CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")
QUICK = {"KEYS": 20, "TEAM": 1, "PRECISIONS": 0, "MANY_TIES": 0}
MACROS = {
    "prepare.cu": [{}],
    "sum.cu": [{**QUICK, "MANY_TIES": 1, "MANY_GROUPS": 0}, {"KEYS": 0, "MANY_GROUPS": 1}],
    "knn_float.cu": [{"SLOTS": 10}],
    "extreme.cu": [{**QUICK, "MANY_GROUPS": 1}],
    "median.cu": [
        {**QUICK, "MANY_GROUPS": 0, "PLACES": "u32"},
        {"KEYS": 0, "MANY_GROUPS": 1, "PLACES": "u64"},
    ],
    "grouped.cu": [{"KEYS": 0}],
    "weighted.cu": [QUICK],
    "stored.cu": [{**QUICK, "KEYS": 64, "TEAM": 32}, {**QUICK, "PRECISIONS": 1, "MANY_TIES": 1}],
    "affinity.cu": [{"SPILLS": 0}],
    "greedy.cu": [{"CAPACITY": 24}],
    "irt.cu": [{"CAPACITY": 64}],
    "gaussian.cu": [{}],
    "knn_packets.cu": [{"SLOTS": 10, "SELECTS": 1, "SKIPPED": 0}, {"SLOTS": 4, "SELECTS": 0, "SKIPPED": 1}],
    "knn_sift.cu": [{}],
    "knn.cu": [{"SLOTS": 16}],
    "iforest.cu": [{"DEPTH": 8, "SPILLS": 0}, {"DEPTH": 1, "SPILLS": 1}],
    "totals.cu": [{**dict(totals.KERNEL.macros), "SPILLS": 0}],
}


def compile_file(nvrtc, file, macros, architecture):
    """Return the machine code and the compiler's resource report."""
    program = nvrtc.createProgram(source.text(file, tuple(macros.items())), file, [], [])
    try:
        nvrtc.compileProgram(program, [*source.OPTIONS, *CUPY_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v"])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    return nvrtc.getCUBIN(program), nvrtc.getProgramLog(program)


def test_no_file_is_left_out():
    assert set(MACROS) == {path.name for path in source.folder().glob("*.cu")}


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
@pytest.mark.parametrize("file", MACROS)
def test_compiles(nvrtc, file, architecture):
    for macros in MACROS[file]:
        code, report = compile_file(nvrtc, file, macros, architecture)
        assert "warning" not in report
        assert all(int(size) <= totals.STATIC_SHARED_BYTES for size in re.findall(r"(\d+) bytes smem", report))
        for name in re.findall(r"KERNEL .*void (\w+)\(", source.text(file, ())):
            assert name.encode() in code
            assert source.parameters(Kernel(file, name, tuple(macros.items())))
