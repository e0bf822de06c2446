"""Logs of interactions. `python likes.py ratings.csv` writes likes.csv from MovieLens's ratings."""

import sys

import numpy as np
import pandas as pd


def likes(ratings_file):
    """Return who gave which film four stars or more, and when."""
    rows = pd.read_csv(ratings_file).query("rating >= 4").sort_values("timestamp", kind="stable")
    times = pd.to_datetime(rows["timestamp"], unit="s")
    return pd.DataFrame({"user_id": rows["userId"], "item_id": rows["movieId"], "timestamp": times})


def large(rows=10_000_000, users=1_000_000, items=100_000, seed=0):
    """Invent a log in which each user keeps mostly to one of 200 tastes, with a long tail."""
    rng = np.random.default_rng(seed)
    user = (users * rng.random(rows) ** 1.5).astype(int)
    taste = np.where(rng.random(rows) < 0.8, user % 200, rng.integers(200, size=rows))
    item = (items // 200 * rng.random(rows) ** 3).astype(int) * 200 + taste
    seconds = np.sort(rng.integers(90 * 86_400, size=rows))
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(seconds, unit="s")
    return pd.DataFrame({"user_id": user, "item_id": item, "timestamp": times})


if __name__ == "__main__":
    likes(sys.argv[1]).to_csv("likes.csv", index=False)
