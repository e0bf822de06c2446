"""Plays one trial. `simulate.py` has the steps of a round, and is the place to start reading."""
