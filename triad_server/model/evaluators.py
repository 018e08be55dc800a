from triad_server.model.predictor import Predictor

__all__ = ["Predictor"]
