import os

import pytest

from gpuens import InputError
from gpuens.files import atomic_output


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
