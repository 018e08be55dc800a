"""From data and a model to a prepared model: one path under fit, pack and the Python API."""
