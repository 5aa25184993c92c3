"""A save that fails leaves the old file whole."""

import errno
import os
import signal
import subprocess
import sys

import pytest

from packgrad.support.files import write_atomically
from support.trainers import small_model

FILL_THEN_DIE = """
import os, resource, signal, packgrad as pg
model = pg.load("m").set_precision(weights="sym:8")
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
try:
    model.save("m")
except OSError as error:
    print(error.errno, error.filename, *os.listdir(), flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL)
model.save("m")
"""


def test_a_full_disk_and_a_kill_leave_the_old_file(tmp_path):
    small_model().save(tmp_path / "m")
    old = (tmp_path / "m").read_bytes()
    command = [sys.executable, "-B", "-c", FILL_THEN_DIE]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == [str(errno.EFBIG), "m", "m"]
    assert done.returncode == -signal.SIGKILL
    assert (tmp_path / "m").read_bytes() == old


def test_an_interrupt_leaves_nothing_behind(tmp_path, monkeypatch):
    def interrupt(file):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        small_model().save(tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_a_link_is_followed_and_the_mode_kept(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o640)
    link.symlink_to(real)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o640)


def test_an_error_names_the_callers_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/m'"):
        write_atomically(tmp_path / "absent" / "m", b"")
