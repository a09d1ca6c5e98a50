"""The manual's examples run, its commands exist as written, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

import gpuens
from gpuens.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, f"<{page.name}>", "exec"), names)


@each_page
def test_commands_and_options_exist(page):
    for line in re.findall(r"^(?:exec )?gpuens (.*)", "".join(blocks(page, "sh")).replace("\\\n", " "), re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        command = main.get_command(None, name)
        assert command, line
        known = {option for parameter in command.params for option in parameter.opts + parameter.secondary_opts}
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= known | {"--help"}, line


@each_page
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_names_everything_public():
    text = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    for name in {*gpuens.__all__, *main.list_commands(None)} - {"__version__"}:
        assert f"`{name}`" in text
    assert all(getattr(gpuens, name) for name in gpuens.__all__)
