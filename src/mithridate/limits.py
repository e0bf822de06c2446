"""Stated limits. Input past one is refused before memory is taken."""

MAX_ROUNDS = 1_000_000
MAX_ARMS = 200
MAX_FEATURES = 1_000
MAX_SEEDS = 1_000
MAX_JOBS = 100_000
