"""Count the machine instructions of the knn and counting kernels. It needs NVRTC and nvdisasm, but no card.

A count is of the compiled code, not of a run: a loop counts once. Per distance, the float32 route of knn runs the loop
of `knn_measure` once for each member and each of the five ranks, and divides that among all the reference rows.

    pip install nvidia-cuda-nvdisasm
    python -m benchmarks.instructions --nvdisasm PATH
"""

import re
import subprocess
import tempfile
from pathlib import Path

import click
import pandas as pd
from cupy_backends.cuda.libs import nvrtc

from gpuens.engine.cuda import source
from gpuens.tabulate import render
from tests.engine.test_nvrtc import compile_file

QUICK = {"KEYS": 24, "TEAM": 8, "MANY_GROUPS": 0, "PRECISIONS": 0, "MANY_TIES": 0}  # the shape for 176 anomalies
CASES = [
    ("knn.cu", {"SLOTS": 10}, ["knn_in_registers", "knn_streaming"]),
    ("knn_float.cu", {"SLOTS": 10}, ["find_in_registers", "find_streaming", "knn_measure"]),
    ("knn_packets.cu", {"SLOTS": 10, "SELECTS": 1, "SKIPPED": 0}, ["knn_packets"]),
    *(("sum.cu", QUICK | route, ["count_sum"]) for route in ({}, {"PRECISIONS": 1}, {"MANY_TIES": 1})),
]
FLOAT64 = re.compile(r"D(ADD|MUL|FMA|SETP|MNMX)|.*\.F64|MUFU\..*64")


def instructions(nvdisasm: str, file: str, macros: dict, architecture: str) -> dict[str, list[str]]:
    """Return each kernel's instructions, without their addresses."""
    with tempfile.TemporaryDirectory() as folder:
        code = Path(folder, "code.cubin")
        code.write_bytes(compile_file(nvrtc, file, macros, architecture)[0] + b"\0")  # CuPy drops the last byte
        listing = subprocess.check_output([nvdisasm, "-c", code], text=True)
    _, *parts = re.split(r"^\.text\.(\w+):", listing, flags=re.MULTILINE)
    line = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+ )?(.*?) *;")
    return {name: line.findall(text) for name, text in zip(parts[::2], parts[1::2], strict=True)}


@click.command(help=__doc__)
@click.option("--nvdisasm", default="nvdisasm")
@click.option("--architecture", default="sm_75")
def main(nvdisasm: str, architecture: str) -> None:
    rows = []
    for file, macros, names in CASES:
        found = instructions(nvdisasm, file, macros, architecture)
        for name in names:
            float64 = sum(bool(FLOAT64.match(text)) for text in found[name])
            label = " ".join([name, *(route for route in ("PRECISIONS", "MANY_TIES") if macros.get(route))])
            rows.append({"kernel": label, "instructions": len(found[name]), "float64": float64})
    click.echo(f"{source.folder().name}, compiled for {architecture}\n{render(pd.DataFrame(rows))}")


if __name__ == "__main__":
    main()
