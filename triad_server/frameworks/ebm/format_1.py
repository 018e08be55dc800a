"""A model as bundle format 1 holds it."""

from triad_server.errors import ModelError
from triad_server.frameworks.ebm.export import read_export
from triad_server.model.link import Link
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel

NATIVE_NAME = "model.json"


def read_scoring_text(text: str, schema: Schema, link: Link) -> ScoringModel:
    model = read_export(text).scoring_model()
    if (model.schema, model.link) != (schema, link):
        raise ModelError("its feature list or its link does not fit the rest")
    return model
