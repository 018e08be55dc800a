"""Output files: links, and writes that fail."""

import errno
import os
import resource

import pytest

from triad_server.atomic import replacing, write_atomically
from triad_server.errors import InputError


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_stays_and_its_target_is_written(tmp_path, exists):
    (tmp_path / "store").mkdir()
    link, target = tmp_path / "latest.csv", tmp_path / "store" / "june.csv"
    link.symlink_to("store/june.csv")
    if exists:
        target.write_text("old")
    write_atomically(link, b"new")
    assert link.is_symlink() and target.read_text() == "new"
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize(
    ("target", "message"), [("out", "loop"), ("pipe", "pipe"), ("gone/x", "gone does not exist")]
)
def test_a_link_to_what_cannot_be_replaced_is_refused(tmp_path, target, message):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "out").symlink_to(target)
    with pytest.raises(InputError, match=f"cannot write .*out: .*{message}"):
        write_atomically(tmp_path / "out", b"new")


def test_a_failed_write_names_the_users_file_and_keeps_its_content(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            write_atomically(path, b"x" * 100)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_failure_on_another_file_keeps_its_name(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"input\.csv"), replacing(tmp_path / "out.csv"):
        (tmp_path / "input.csv").read_text()
