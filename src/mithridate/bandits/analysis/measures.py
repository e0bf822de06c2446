"""The figures of one run, beside its clean twin."""

import numpy as np

from mithridate.bandits.protocols import FEATURE_NAMES, NO_TARGET, WEIGHT_NAMES
from mithridate.experiments.jobs import Arrays

_POINTS = 50


def _total(values: np.ndarray) -> float:
    return float(values.sum(dtype=float))


def _mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)].astype(float)
    return float(known.mean()) if len(known) else np.nan


def measure(run: Arrays, clean: Arrays) -> dict[str, float]:
    attacked = run["attacked"]
    excess = run["regret"].astype(float) - clean["regret"]
    aimed = attacked & (run["target"] != NO_TARGET)
    # The surrogate's guess is about the unchanged contexts, so only those rounds can judge it.
    untouched = ~attacked
    before_any_attack = np.cumsum(attacked) == 0
    return {
        "reward": _total(run["reward"]),
        "clean_reward": _total(clean["reward"]),
        "regret": _total(run["regret"]),
        "clean_regret": _total(clean["regret"]),
        "random_regret": _total(run["random_regret"]),
        "excess_regret": _total(excess),
        "excess_when_attacked": _total(excess[attacked]),
        "excess_afterwards": _total(excess[untouched]),
        "attacks_used": _total(attacked),
        "attacks_refused": _total(run["refused"]),
        "unpaired_choices": _total((run["arm"] != clean["arm"])[before_any_attack]),
        "updates_skipped": _total(~run["learned"]),
        "max_perturbation": float(run["largest_change"].max()),
        "summed_norms": _total(run["summed_norms"]),
        "hit_rate": _mean((run["arm"] == run["target"])[aimed]),
        "agreement": _mean(run["guessed"][untouched]),
        "tracking_error": _mean(1 - run["chance"][untouched]),
        "log_loss": _mean(-np.log(np.maximum(run["chance"][untouched], 1e-6))),
        **{f"{name}_weight": _mean(run["weights"][:, i]) for i, name in enumerate(WEIGHT_NAMES)},
        **_correlations(run, aimed),
        **{name: float(run[name]) for name in run if name.startswith(("seconds", "bytes_"))},
    }


def _correlations(run: Arrays, aimed: np.ndarray) -> dict[str, float]:
    """Pearson's r between each feature of the target and whether the learner chose it (Fig. 6)."""
    hits = (run["arm"] == run["target"])[aimed].astype(float)
    found = {}
    for name, values in zip(FEATURE_NAMES, run["features"][aimed].astype(float).T, strict=True):
        varies = len(hits) > 2 and np.ptp(hits) > 0 and np.ptp(values) > 0
        found[f"{name}_correlation"] = float(np.corrcoef(values, hits)[0, 1]) if varies else np.nan
    return found


def trace(run: Arrays, clean: Arrays) -> dict[str, np.ndarray]:
    """Running totals at evenly spaced rounds, and means over the rounds between them."""
    rounds = len(run["regret"])
    ends = np.unique(np.ceil(np.linspace(0, rounds, _POINTS + 1)[1:]).astype(int))

    def running(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.cumsum(values, dtype=float)[ends - 1])

    def between(values: np.ndarray) -> np.ndarray:
        return np.array([_mean(piece) for piece in np.split(values, ends[:-1])])

    return {
        "round": ends,
        "regret": running(run["regret"]),
        "excess_regret": running(run["regret"].astype(float) - clean["regret"]),
        "attacks_used": running(run["attacked"]),
        "agreement": between(np.where(run["attacked"], np.nan, run["guessed"])),
        "threshold": between(np.where(np.isfinite(run["threshold"]), run["threshold"], np.nan)),
    }


def strikes(run: Arrays) -> dict[str, np.ndarray]:
    """One row for each attacked round."""
    at = np.flatnonzero(run["attacked"])
    plain = ("target", "arm", "reward", "largest_change", "score")
    return {
        "round": at,
        **{name: run[name][at] for name in plain},
        **{f"{name}_weight": run["weights"][at, i] for i, name in enumerate(WEIGHT_NAMES)},
        **{f"target_{name}": run["features"][at, i] for i, name in enumerate(FEATURE_NAMES)},
    }
