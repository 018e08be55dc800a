"""A model as bundle format 1 holds it."""

from dataclasses import replace

from triad_server.frameworks.lightgbm.text import read_lightgbm_text
from triad_server.model.link import Link
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel

NATIVE_NAME = "model.txt"


def read_scoring_text(text: str, schema: Schema, link: Link) -> ScoringModel:
    return replace(read_lightgbm_text(text).scoring_model(schema), link=link)
