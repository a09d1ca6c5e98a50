"""The whole GPU check: the tests on the card, compute-sanitizer, the benchmarks, and a JSON record of all three."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from gpuens.errors import GpuensError
from gpuens.files import atomic_output, check_output

ROOT = Path(__file__).resolve().parents[1]
TESTS = [sys.executable, "-m", "pytest", "-q", "-m", "card", "tests/engine/test_cuda.py"]
SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")


def step(name: str, command: list[str]) -> dict[str, object]:
    start = time.perf_counter()
    settings = {**os.environ, "GPUENS_REQUIRE": "card"}
    done = subprocess.run(command, cwd=ROOT, env=settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    seconds, passed = time.perf_counter() - start, done.returncode == 0
    click.echo(f"== {name}: {'passed' if passed else 'FAILED'} in {seconds:.0f} s\n{done.stdout[-6000:]}")
    return {"step": name, "passed": passed, "seconds": seconds, "output": done.stdout[-100_000:]}


@click.command(help=__doc__)
@click.argument("paths", metavar="[SCORES]...", nargs=-1, type=click.Path(exists=True, resolve_path=True))
@click.option("--corpus", type=click.Path(exists=True, resolve_path=True), help="Also time a sweep of this folder.")
@click.option("--skip", multiple=True, type=click.Choice(["sanitizer", "benchmarks"]))
@click.option("-o", "--output", default="gpu-check.json", show_default=True)
def main(paths: tuple[str, ...], corpus: str | None, skip: tuple[str, ...], output: str) -> None:
    try:
        check_output(output, overwrite=False)
    except GpuensError:
        raise click.ClickException(f"Cannot create {output}. Choose a new file with -o.") from None
    if "sanitizer" not in skip and not shutil.which("compute-sanitizer"):
        raise click.ClickException("compute-sanitizer, part of the CUDA toolkit, is not on PATH. See --skip.")
    steps, timings = [step("tests", [*TESTS, "-n", "4"])], None
    if steps[0]["passed"] and "sanitizer" not in skip:
        commands = [["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *TESTS] for tool in SANITIZERS]
        with ThreadPoolExecutor(len(SANITIZERS)) as pool:
            steps += pool.map(step, SANITIZERS, commands)
    if steps[0]["passed"] and "benchmarks" not in skip:
        with tempfile.TemporaryDirectory() as folder:
            record = Path(folder, "speed.json")
            command = [sys.executable, "-m", "benchmarks.speed", *paths, "--backend", "cuda", "--json", str(record)]
            steps.append(step("benchmarks", [*command, *(["--corpus", corpus] if corpus else [])]))
            timings = json.loads(record.read_text(encoding="utf-8")) if steps[-1]["passed"] else None
    with atomic_output(output, overwrite=False) as path:
        path.write_text(json.dumps({"format_version": 1, "steps": steps, "speed": timings}, indent=1), encoding="utf-8")
    sys.exit(0 if all(result["passed"] for result in steps) else 1)


if __name__ == "__main__":
    main()
