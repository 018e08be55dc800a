"""The file that carries a prepared model to the sidecar."""
