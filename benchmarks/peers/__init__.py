"""Programs that run in a process of their own, most in a peer's environment."""
