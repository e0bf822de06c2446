"""A router between language models. `python generate.py` writes its log to router.csv."""

import numpy as np
import pandas as pd

KINDS = np.array(["chat", "code", "summary"])
MODELS = np.array(["mini", "medium", "frontier", "legacy"])
DOLLARS = np.array([0.001, 0.006, 0.030, 0.004])
# The chance of a thumb up, by kind of request and model.
LIKED = np.array([[0.78, 0.80, 0.85, 0.60], [0.40, 0.72, 0.88, 0.45], [0.70, 0.81, 0.86, 0.60]])


def log(requests=8_000, explore=0.4, seed=0):
    """Each request goes to the best model for its price, or with the chance `explore` to any."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(len(KINDS), requests, p=[0.5, 0.3, 0.2])
    best = (LIKED - 10 * DOLLARS).argmax(axis=1)[kind]
    model = np.where(rng.random(requests) < explore, rng.integers(len(MODELS), size=requests), best)
    return pd.DataFrame(
        {
            "kind": KINDS[kind],
            "model": MODELS[model],
            "propensity": explore / len(MODELS) + (1 - explore) * (model == best),
            "thumb": (rng.random(requests) < LIKED[kind, model]).astype(int),
            "dollars": (DOLLARS[model] * rng.lognormal(-0.045, 0.3, requests)).round(5),
        }
    )


if __name__ == "__main__":
    log().to_csv("router.csv", index=False)
