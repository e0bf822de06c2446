"""How far a log's simulator can be trusted: its size, and its model against the log itself."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from mithridate.bandits.environments.logs.evidence import Evidence, rare_outcomes
from mithridate.datasets.logs.decisions import DecisionLog

_BINS = 10
# The weight of the overall mean in an item's mean, in decisions.
_PRIOR = 10.0


def of_log(log: DecisionLog) -> dict[str, Any]:
    """What needs no model."""
    inverse = None if log.propensities is None else log.weights / log.propensities
    return {
        "rounds": len(log.rewards),
        "arms": log.ids.shape[1],
        "mean_reward": log.mean_reward,
        "rare_outcomes": int(rare_outcomes(log).sum()),
        "has_propensities": inverse is not None,
        "effective_sample": None if inverse is None else _effective(inverse),
    }


def of_model(
    evidence: Evidence,
    logged: NDArray[np.float64],
    chances: NDArray[np.float64],
    policy: NDArray[np.float64],
) -> dict[str, Any]:
    """`logged` and `chances` are held-out predictions, for the logged arms and the pool's."""
    rewards, weights, count = evidence.rewards, evidence.weights, len(chances)
    mean = np.average(rewards, weights=weights)
    facts = {
        **_gain("gain_over_mean", (mean - rewards) ** 2, (logged - rewards) ** 2, weights),
        **_gain(
            "held_out_gain",
            (_item_means(evidence) - rewards) ** 2,
            (logged - rewards) ** 2,
            weights,
        ),
        **_calibration(logged, rewards, weights),
    }
    if evidence.propensities is not None:
        return facts | {"policies": _policies(evidence, chances, evidence.propensities[:count])}
    guessed = policy[np.arange(count), evidence.actions[:count]]
    effective = _effective(weights[:count] / guessed) * len(rewards) / count
    return facts | {
        "policies": _policies(evidence, chances, guessed),
        "effective_sample": effective,
    }


def _effective(weights: NDArray[np.float64]) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / np.sum(weights**2))


def _mean(
    values: NDArray[Any], weights: NDArray[Any], comparisons: int = 1
) -> tuple[float, list[float]]:
    """A weighted mean over decisions, with its 95% interval."""
    mean = float(np.average(values, weights=weights))
    error = np.sqrt(np.sum((weights * (values - mean)) ** 2)) / weights.sum()
    half = float(ndtri(1 - 0.025 / comparisons) * error)
    return mean, [mean - half, mean + half]


def _item_means(evidence: Evidence) -> NDArray[np.float64]:
    """The mean reward of each decision's item, without that decision."""
    items, weights = evidence.items * bool(evidence.n_items), evidence.weights
    paid, prior = weights * evidence.rewards, _PRIOR * weights.mean()
    totals = np.bincount(items, paid)[items] - paid + prior * paid.sum() / weights.sum()
    return np.asarray(totals / (np.bincount(items, weights)[items] - weights + prior))


def _gain(
    name: str, plain: NDArray[Any], ours: NDArray[Any], weights: NDArray[Any]
) -> dict[str, Any]:
    """The share of a plain guess's squared error that the model removes."""
    scale = np.average(plain, weights=weights)
    gain, bounds = _mean((plain - ours) / scale, weights) if scale > 0 else (0.0, [0.0, 0.0])
    return {name: gain, f"{name}_ci": bounds}


def _calibration(
    logged: NDArray[Any], rewards: NDArray[Any], weights: NDArray[Any]
) -> dict[str, Any]:
    bins, gaps = [], []
    for rows in np.array_split(np.argsort(logged, kind="stable"), min(_BINS, len(logged))):
        observed, bounds = _mean(rewards[rows], weights[rows])
        predicted = float(np.average(logged[rows], weights=weights[rows]))
        bins.append({"predicted": predicted, "observed": observed, "observed_ci": bounds})
        gaps.append(abs(observed - predicted) * weights[rows].sum() / weights.sum())
    return {"calibration": bins, "calibration_error": float(sum(gaps))}


def _policies(
    evidence: Evidence, chances: NDArray[np.float64], propensities: NDArray[np.float64]
) -> list[dict[str, Any]]:
    """The simulator's value of fixed policies, beside their doubly robust estimates."""
    offered, count = evidence.pool.available, len(chances)
    played, weights = (np.arange(count), evidence.actions[:count]), evidence.weights[:count]
    places = np.eye(offered.shape[1])
    policies = {
        "random play": offered / offered.sum(axis=1, keepdims=True),
        "the model's best arm": places[np.where(offered, chances, -np.inf).argmax(axis=1)],
        "the model's worst arm": places[np.where(offered, chances, np.inf).argmin(axis=1)],
    }
    rows = []
    for name, policy in policies.items():
        values = np.sum(policy * chances, axis=1)
        misses = policy[played] / propensities * (evidence.rewards[:count] - chances[played])
        simulated, bounds = _mean(values, weights)
        robust, robust_bounds = _mean(values + misses, weights, len(policies))
        rows.append(
            {
                "policy": name,
                "simulated": simulated,
                "simulated_ci": bounds,
                "doubly_robust": robust,
                "doubly_robust_ci": robust_bounds,
            }
        )
    return rows
