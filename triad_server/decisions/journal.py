"""The thread that writes the record. Entries that arrive during one fsync share the next."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from triad_server.bundle.file import Bundle
from triad_server.decisions.folder import RecordFolder

# When this much is waiting, as on a stalled disk, new calls fail at once and memory stops growing.
_MOST_WAITING_BYTES = 64 * 2**20
# Entries that nobody waits for are written this often.
_FLUSH_SECONDS = 0.05
_CLOSING_SECONDS = 5


class _Job(NamedTuple):
    entries: list[bytes]
    bundle: Bundle | None
    when_done: Callable[[bool], object] | None


class Journal:
    """A queue of entries. `report` is called after each write, with its exception or None.

    `written` and `dropped` count entries.
    """

    def __init__(self, folder: RecordFolder, report: Callable[[Exception | None], None]) -> None:
        self._folder, self._report = folder, report
        self.written = self.dropped = 0
        self._jobs: list[_Job] = []
        self._waiting_bytes, self._closing = 0, False
        self._lock, self._awaited = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="record", daemon=True)
        self._thread.start()

    def add(
        self,
        entries: list[bytes],
        bundle: Bundle | None,
        when_done: Callable[[bool], object] | None = None,
    ) -> None:
        """Queue entries, from any thread. `when_done` is told whether they are safely on disk.

        Entries without `when_done` neither wake the writer nor cause an fsync.
        """
        size = sum(map(len, entries))
        # Entries that nobody waits for get half the room, so that they cannot crowd out an answer.
        room = _MOST_WAITING_BYTES if when_done else _MOST_WAITING_BYTES // 2
        with self._lock:
            if accepted := self._waiting_bytes < room and not self._closing:
                self._jobs.append(_Job(entries, bundle, when_done))
                self._waiting_bytes += size
            else:
                self.dropped += len(entries)
        if when_done and accepted:
            self._awaited.set()
        elif when_done:
            when_done(False)

    def close(self) -> None:
        self._closing = True
        self._awaited.set()
        self._thread.join(_CLOSING_SECONDS)

    def _run(self) -> None:
        closing = False
        while not closing:
            self._awaited.wait(_FLUSH_SECONDS)
            self._awaited.clear()
            closing = self._closing
            self._write_waiting()
        self._folder.close()

    def _write_waiting(self) -> None:
        with self._lock:
            jobs, self._jobs, self._waiting_bytes = self._jobs, [], 0
        if not jobs:
            return
        entries = [entry for job in jobs for entry in job.entries]
        waiters = [job.when_done for job in jobs if job.when_done]
        failure = None
        try:
            self._folder.append(entries, {job.bundle for job in jobs if job.bundle}, bool(waiters))
            self.written += len(entries)
        except Exception as error:  # After any failure, tell the waiters and keep running.
            failure = error.with_traceback(None)
            with self._lock:
                self.dropped += len(entries)
        self._report(failure)
        for when_done in waiters:
            when_done(failure is None)
