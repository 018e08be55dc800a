from triad_server.model.scoring_model import ScoringModel

shapes_of = ScoringModel.terms
