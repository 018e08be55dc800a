"""A decision record, read and forged with the standard library alone, as its page describes it."""

import gzip
import hashlib
import json

from triad_server.cli.record import record
from triad_server.cli.replay import replay


def files_of(folder):
    return sorted(folder.glob("*.jsonl"))


def records_in(folder):
    """Every line, which must be strict JSON, with a right hash."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    found = []
    for path in files_of(folder):
        lines = path.read_bytes().splitlines(keepends=True)
        assert chained(lines) == lines
        found += [json.loads(line, parse_constant=refuse) for line in lines]
    return found


def chained(lines):
    """The lines with their hashes made anew."""
    previous, made = b"", []
    for line in lines:
        entry = covered = line[: line.rindex(b',"hash":')]
        if b',"salt":"' in entry:
            start, end = entry.index(b',"salt":"'), entry.rindex(b',"personal_hash":')
            personal_hash = hashlib.sha256(entry[start:end]).hexdigest().encode()
            entry = entry[:end] + b',"personal_hash":"' + personal_hash + b'"'
            covered = entry[:start] + personal_hash
        previous = hashlib.sha256(previous + covered).hexdigest().encode()
        made.append(entry + b',"hash":"' + previous + b'"}\n')
    return made


def run_replay(capsys, *arguments):
    """The exit status, and what was printed."""
    capsys.readouterr()
    return replay(list(map(str, arguments))), capsys.readouterr().out


def run_record(capsys, *arguments):
    """The exit status of `triad record`, and all that it printed."""
    capsys.readouterr()
    return record(list(map(str, arguments))), "".join(capsys.readouterr())


def gzipped(path):
    """Do as `gzip FILE` does."""
    packed = path.with_name(f"{path.name}.gz")
    packed.write_bytes(gzip.compress(path.read_bytes()))
    packed.chmod(path.stat().st_mode)
    path.unlink()
    return packed
