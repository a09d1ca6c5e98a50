"""A wheel, built from a source distribution, holds everything and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_is_complete(tmp_path):
    copy, site = tmp_path / "copy", tmp_path / "site"
    for folder in ("gpuens", "kernels"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()}
    for file in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, copy)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", copy], check=True, capture_output=True)

    (wheel,) = copy.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert not [name for name in expected if not (site / "gpuens" / name.removeprefix("gpuens/")).exists()]
    program = "from gpuens.engine.cuda import source; print(source.folder()); print(source.text('sum.cu', ()))"
    settings = {**os.environ, "PYTHONPATH": str(site)}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=site, env=settings, text=True)
    assert output.startswith(str(site.resolve() / "gpuens" / "kernels")) and "count_sum" in output
