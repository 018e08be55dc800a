"""The bytes of a data file, unpacked as they are read if it is a gzip file or a zip of one."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from triad_server.errors import DataError

# A decompression bomb is a small file that unpacks without end. Real data shrinks about tenfold.
MAX_EXPANSION = 100
ALWAYS_UNPACKED = 64 << 20

_GZIP, _ZIP = b"\x1f\x8b", b"PK\3\4"


class Content:
    """A file that may be compressed.

    `size` and `first_bytes` describe the unpacked data, and `packed_size` the file on disk. A
    workbook is a zip archive too, but `open` leaves it packed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_workbook = self._is_gzip = False
        self._member: ZipInfo | None = None
        with self._explaining_failures():
            if path.exists() and not path.is_file():
                what = "a folder" if path.is_dir() else "a pipe or a device"
                raise DataError(f"{path} is {what}; name one data file")
            self.size = self.packed_size = path.stat().st_size
            with self.open() as file:
                signature = file.read(len(_ZIP))
            if signature == _ZIP:
                self._look_into_zip()
            elif signature.startswith(_GZIP):
                self._is_gzip = True
                with self.open() as file:
                    # A gzip file may state a false size. A seek stops at the true end of the data.
                    self.size = file.seek(self.most_bytes() + 1)
            self.require_unpackable(self.size)
            with self.open() as file:
                self.first_bytes = file.read(512)

    @property
    def is_packed(self) -> bool:
        return self._is_gzip or self._member is not None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._explaining_failures(), ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(self.path.open("rb"))
            if self._is_gzip:
                file = cast("IO[bytes]", stack.enter_context(gzip.open(file)))
            elif self._member:
                file = stack.enter_context(stack.enter_context(ZipFile(file)).open(self._member))
            yield file

    def most_bytes(self, expansion: int = MAX_EXPANSION) -> int:
        """Return the size to which the file may unpack."""
        return max(ALWAYS_UNPACKED, expansion * self.packed_size)

    def require_unpackable(self, size: int, expansion: int = MAX_EXPANSION) -> None:
        """Refuse the file if it may not unpack to `size` bytes."""
        if size > self.most_bytes(expansion):
            raise DataError(
                f"{self.path} unpacks to over {expansion:,} times its size and over "
                f"{ALWAYS_UNPACKED >> 20} MiB, which is the limit; if you trust it, save the data "
                "as plain CSV"
            )

    def _look_into_zip(self) -> None:
        with ZipFile(self.path) as archive:
            members = [member for member in archive.infolist() if _is_users_file(member)]
        # zipfile cuts a member off at its stated size. But with bzip2 or LZMA it first unpacks a
        # whole block, which can be huge.
        plain = all(member.compress_type in (ZIP_STORED, ZIP_DEFLATED) for member in members)
        if not plain or any(member.flag_bits & 1 for member in members):
            raise DataError(f"{self.path} has a password, or an unusual compression; unpack it")
        self.size = sum(member.file_size for member in members)
        self.is_workbook = any(member.filename == "xl/workbook.xml" for member in members)
        if self.is_workbook:
            return
        if len(members) != 1:
            raise DataError(
                f"{self.path} is a zip archive of {len(members)} files, and no .xlsx workbook; "
                "unpack it and name one file, or save the data as CSV"
            )
        self._member = members[0]

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (BadZipFile, NotImplementedError, UnicodeDecodeError):
            raise DataError(
                f"{self.path} is a damaged or incomplete Excel workbook or zip archive"
            ) from None
        except (gzip.BadGzipFile, zlib.error, EOFError):
            raise DataError(f"{self.path} is compressed, and damaged or incomplete") from None
        except OSError as error:
            raise DataError(f"cannot read {self.path}: {error.strerror}") from None


def _is_users_file(member: ZipInfo) -> bool:
    """Tell the user's files from folders, and from the files that macOS adds to an archive."""
    name = member.filename
    return not (name.startswith("__MACOSX/") or name.endswith(("/", ".DS_Store")))
