"""A user's EBM or its export, checked, and ready to be tied to its data."""

import json
from collections.abc import Collection
from typing import Any

import pandas as pd

from triad_server.data.frames import typed_levels_in
from triad_server.data.names import match_columns
from triad_server.frameworks.ebm.bags import export_of
from triad_server.frameworks.ebm.export import Export, read_export
from triad_server.frameworks.ebm.source import EbmSource
from triad_server.frameworks.protocol import Source, Trained


class TrainedEbm(Trained):
    framework = EbmSource.framework

    def __init__(self, export: Export, live: Any = None) -> None:
        self.export, self.live = export, live
        self.feature_names = export.schema.names
        self.known_categorical = [feature.categorical for feature in export.schema.features]

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        export = _renamed(self.export, match_columns(self.feature_names, list(frame.columns)))
        # InterpretML tells True from "True", so each level is checked as the data has it.
        levels = {
            feature.name: typed_levels_in(frame[feature.name], feature)
            for feature in export.schema.features
            if feature.categorical
        }
        return EbmSource(export, self.live, levels)


def from_text(text: str) -> Trained:
    return TrainedEbm(read_export(text))


def from_object(model: object) -> Trained:
    return TrainedEbm(export_of(model), None if isinstance(model, dict) else model)


def _renamed(export: Export, names: list[str]) -> Export:
    if names == export.schema.names:
        return export
    new_name = dict(zip(export.schema.names, names, strict=True))
    document = json.loads(export.text)
    for feature in document["ebm"]["features"]:
        feature["name"] = new_name[feature["name"]]
    for term in document["ebm"]["terms"]:
        term["term_features"] = [new_name[name] for name in term["term_features"]]
    return read_export(json.dumps(document))
