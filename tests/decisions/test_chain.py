"""Record format 2: a line's personal part can be erased, and nothing else can change unseen."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.records import files_of, records_in, run_replay

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "tests/fixtures/record-2"
MARK = b',"erased":"2027-03-01T09:30:00Z"'


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "record")


def change_line(folder, number, change):
    (path,) = files_of(folder)
    lines = path.read_bytes().splitlines(keepends=True)
    lines[number] = change(lines[number])
    path.write_bytes(b"".join(lines))


def erased(line, mark=MARK):
    """As the page describes it: the mark, padded with spaces, replaces the personal part."""
    start, end = line.index(b',"salt":"'), line.rindex(b',"personal_hash":')
    return line[:start] + mark.ljust(end - start) + line[end:]


def test_the_page_names_every_member_and_no_two_lines_share_a_salt():
    records, page = records_in(SAMPLE), (ROOT / "docs/decision-record.md").read_text()
    assert [name for name in [*records[0], *records[0]["options"]] if f"`{name}`" not in page] == []
    assert len({record["salt"] for record in records}) == len(records)


def test_an_erased_line_keeps_only_its_header_and_every_other_line_is_proved(folder, capsys):
    change_line(folder, 4, erased)
    status, printed = run_replay(capsys, folder)
    assert status == 0 and "10 found: 9 reproduced, 0 different, 1 refused" in printed
    assert "jsonl:5: the applicant's values were erased at 2027-03-01T09:30:00Z" in printed
    left = json.loads(files_of(folder)[0].read_bytes().splitlines()[4])
    assert not left.keys() & {"salt", "options", "inputs", "answer", "features", "error"}


@pytest.mark.parametrize(
    "change",
    [
        lambda line: line.replace(b'"row":1', b'"row":2'),
        lambda line: line.replace(b'"raw_score":', b'"raw_score": '),
        lambda line: line.replace(b',"salt":"', b',"salt":"0'),
        lambda line: re.sub(rb',"personal_hash":"\w+"', b"", line),
        lambda line: erased(line, b""),
        lambda line: erased(line, MARK + b',"inputs":{}'),
        lambda line: erased(line).replace(b'"row":1', b'"row":2'),
    ],
    ids=["header", "answer", "salt", "no personal hash", "no mark", "new values", "erased header"],
)
def test_any_other_change_is_damage(folder, change, capsys):
    change_line(folder, 4, change)
    status, printed = run_replay(capsys, folder, "--request-id", "single")
    assert (status, re.findall(r"DAMAGED: \S+jsonl(:\d+)?: ", printed)) == (1, [":5"])
