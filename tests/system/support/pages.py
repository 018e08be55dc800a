"""The code blocks of a page under docs/."""

import re

from tests.system.support.sandbox import REPOSITORY


def page(name):
    return (REPOSITORY / "docs" / name).read_text()


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page(name), re.MULTILINE | re.DOTALL)


def transcript(name):
    """Find each `$ command` of the console blocks, with the output that is shown for it."""
    step = re.compile(r"^\$ ((?:.*[\\|]\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
    return [found for block in blocks(name, "console") for found in step.findall(block)]
