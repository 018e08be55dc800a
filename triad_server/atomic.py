"""Write a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from triad_server.errors import InputError


def require_writable(path: Path) -> None:
    target = _target_of(path)
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if os.path.lexists(target) and not target.is_file():
        raise InputError(f"cannot write {path}: it is a device, a pipe or a loop of links")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {target.parent} does not exist")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: the folder {target.parent} is not writable")


@contextmanager
def replacing(path: Path, mode: int | None = None) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends without an error.

    The file is created with `mode`. Without one, it gets the mode of the file that it replaces.
    """
    require_writable(path)
    target = _target_of(path)
    # Hidden and with a suffix of its own, so that a server watching the folder passes it over.
    scratch = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        scratch.touch(0o666 if mode is None else mode)
        if mode is None and target.exists():
            scratch.chmod(target.stat().st_mode | 0o200)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        # A failed write names no file, or the scratch file, which the user has never heard of.
        if error.errno and str(error.filename or scratch) == str(scratch):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def _target_of(path: Path) -> Path:
    """Follow a symbolic link, since replacing the link itself would leave its file stale."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path
