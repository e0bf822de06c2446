"""Plays one trial. `run.py` lists the stages of a round, and is the place to start reading."""
