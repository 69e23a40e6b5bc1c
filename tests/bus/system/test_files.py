import os

import pytest

from bus.errors import QuestError
from bus.system.files import acquire_lock, hold_lock, write_atomically


def test_atomic_write_keeps_the_mode_and_does_not_write_through_a_hard_link(tmp_path):
    path, link = tmp_path / "script", tmp_path / "link"
    path.write_text("old")
    path.chmod(0o750)
    link.hardlink_to(path)
    write_atomically(path, b"new")
    assert (path.read_text(), link.read_text(), path.stat().st_mode & 0o777) == ("new", "old", 0o750)


def test_failed_atomic_write_leaves_no_temporary_file(tmp_path):
    (tmp_path / "directory").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(tmp_path / "directory", b"content")
    assert os.listdir(tmp_path) == ["directory"]


def test_lock_is_exclusive_and_is_released_despite_an_inherited_descriptor(tmp_path):
    path = tmp_path / "lock"
    with hold_lock(path, 0) as lock_fd:
        inherited_fd = os.dup(lock_fd)
        assert acquire_lock(path) is None
        with pytest.raises(QuestError, match="has held"), hold_lock(path, 0.05):
            pass
    next_fd = acquire_lock(path)
    assert next_fd is not None
    os.close(next_fd)
    os.close(inherited_fd)
