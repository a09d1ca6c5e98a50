"""Programs that some tests need and users may lack: TeX and Chromium."""

import os
import shutil
import subprocess

import pytest


def needed(what, *programs):
    """Return the programs' paths, or skip, unless GPUENS_REQUIRE lists `what`."""
    paths = [shutil.which(program) for program in programs]
    if not all(paths):
        required = what in os.environ.get("GPUENS_REQUIRE", "").split(",")
        (pytest.fail if required else pytest.skip)(f"needs {' and '.join(programs)}")
    return paths


def pdf_pages(path, what):
    (pdftotext,) = needed(what, "pdftotext")
    return subprocess.check_output([pdftotext, "-layout", path, "-"], encoding="utf-8").split("\f")[:-1]


def typeset(tables, folder, layout="onecolumn"):
    """Compile LaTeX tables, require that none sticks out of the page, and return the text of the PDF."""
    (pdflatex,) = needed("tex", "pdflatex")
    start = rf"\documentclass[{layout}]{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}"
    (folder / "paper.tex").write_text("\n\n".join([start, *tables, r"\end{document}"]), "utf-8")
    words = [pdflatex, "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    run = subprocess.run(words, cwd=folder, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0 and "Overfull" not in run.stdout, run.stdout[-2000:]
    return "".join(pdf_pages(folder / "paper.pdf", "tex"))


def chromium(profile):
    """Start a headless browser that talks to nothing but the test."""
    browser, driver = needed("browser", "chromium", "chromedriver")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in [*flags.split(), "disable-sync", "disable-dev-shm-usage", f"user-data-dir={profile}"]:
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as root it starts no other way
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
