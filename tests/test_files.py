import os
import subprocess
import sys

import pytest

from gpuens import InputError
from gpuens.files import atomic_output, check_output


def write(path, text, overwrite):
    with atomic_output(path, overwrite) as temporary:
        temporary.write_text(text)


def test_a_file_is_replaced_only_when_asked_and_only_whole(tmp_path):
    path = tmp_path / "out.txt"
    write(path, "old", False)
    with pytest.raises(InputError, match="already exists"):
        write(path, "new", False)
    with pytest.raises(TypeError):
        write(path, None, True)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_links_and_permissions_survive(tmp_path):
    target, link = tmp_path / "private.txt", tmp_path / "link.txt"
    target.touch(0o600)
    link.symlink_to(target)
    write(link, "new", True)
    assert link.is_symlink() and target.read_text() == "new" and target.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not an ordinary file"):
        write(tmp_path / "pipe", "new", True)


def test_no_output_is_an_input_by_any_name(tmp_path):
    data = tmp_path / "data"
    data.write_text("rows")
    (tmp_path / "soft").symlink_to(data)
    (tmp_path / "hard").hardlink_to(data)
    for output in (data, tmp_path / "soft", tmp_path / "hard", tmp_path / ".." / tmp_path.name / "data"):
        with pytest.raises(InputError, match="would replace"):
            check_output(output, True, [None, [1, 2], str(data)])
    with pytest.raises(InputError, match="would replace"):
        check_output(tmp_path / "new", True, [tmp_path / "new"])
    assert check_output(tmp_path / "other", True, [data]) == tmp_path / "other"


def test_a_suffix_may_not_promise_another_format(tmp_path):
    for name, holds in (("a.csv", ".h5"), ("a.CSV", ".h5"), ("a.txt", ".h5"), ("a.h5", ".html"), ("a.tsv", ".csv")):
        with pytest.raises(InputError, match=f"Name it .*a{holds}"):
            check_output(tmp_path / name, True, holds=holds)
    for name, holds in (("a.hdf5", ".h5"), ("a", ".h5"), ("a.study", ".h5"), ("a.txt", ".csv")):
        check_output(tmp_path / name, True, holds=holds)


def test_the_next_writer_removes_what_a_killed_one_left(tmp_path):
    program = "import sys, gpuens.files as f\nwith f.atomic_output(sys.argv[1], True) as t: t.touch(); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-uc", program, tmp_path / "killed.txt"], **pipes) as killed,
        subprocess.Popen([sys.executable, "-uc", program, tmp_path / "alive.txt"], **pipes) as alive,
    ):
        assert killed.stdout.readline() and alive.stdout.readline()
        killed.kill()
        killed.wait()
        with atomic_output(tmp_path / "new.txt", False) as temporary:
            temporary.touch()
        alive.communicate(b"\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["alive.txt", "new.txt"]
