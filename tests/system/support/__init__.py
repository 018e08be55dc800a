"""Stand-ins for an image builder and a kubelet, and a real API server."""
