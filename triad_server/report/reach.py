"""Which features can move a model's score."""

from triad_server.model.scoring_model import ScoringModel


def features_that_move(scorer: ScoringModel) -> list[int]:
    """List the features that the predictor reads, and the fields that any of those derives from."""
    scored, expressions = scorer.scored_features, scorer.schema.expressions
    return sorted(scored.union(*(expressions[at].inputs for at in scored & expressions.keys())))
