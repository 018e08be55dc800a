"""Admission control and load shedding, for any transport. `control.py` states the scheme."""
