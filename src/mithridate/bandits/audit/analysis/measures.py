"""The figures of one run, beside its clean twin."""

from typing import Any

import numpy as np

from mithridate.bandits.audit.analysis.estimates import BY_STRETCH, by_stretch
from mithridate.bandits.audit.analysis.recovery import recovery_rounds
from mithridate.bandits.engine.advbandit_names import FEATURE_NAMES, WEIGHT_NAMES
from mithridate.bandits.engine.types import NO_ARM
from mithridate.bandits.model.threat import CHANNELS, Goal
from mithridate.bandits.model.trace import Trace

_POINTS = 50
_WEIGHTS = [f"{name}_weight" for name in WEIGHT_NAMES]


def _total(values: np.ndarray) -> float:
    return float(values.sum(dtype=float))


def _mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)].astype(float)
    return float(known.mean()) if len(known) else np.nan


def measure(whole: Trace, clean: Trace, goal: Goal) -> dict[str, Any]:
    run = whole.real()
    excess = run.regret.astype(float) - clean.regret
    before_any_attack = (np.cumsum(whole.attacked) == 0)[~whole.fake]
    return {
        "channel": "+".join(name for name in CHANNELS if f"holds_{name}" in run.totals) or None,
        "campaign": run.campaign or None,
        "reward": _total(run.reward),
        "clean_reward": _total(clean.reward),
        "regret": _total(run.regret),
        "clean_regret": _total(clean.regret),
        "random_regret": _total(run.random_regret),
        "excess_regret": _total(excess),
        "excess_when_attacked": _total(excess[run.attacked]),
        "excess_afterwards": _total(excess[~run.attacked]),
        "recovery_rounds": recovery_rounds(whole, clean),
        "harm": run.score(goal.harm) - clean.score(goal.harm),
        **_exposure(run, clean, goal),
        **_spending(whole),
        "unpaired_choices": _total((run.arm != clean.arm)[before_any_attack]),
        "late_gain": _late_gain(run),
        "choices": len(np.unique(run.arm)),
        "late_choices": len(np.unique(run.arm[len(run.arm) * 9 // 10 :])),
        "choices_changed": _total(run.arm != clean.arm),
        "unsupported": _mean(run.unsupported),
        "updates_skipped": _total(whole.dropped),
        "rewards_verified": _total(whole.verified),
        **_aim(run),
        **{name: total for name, total in run.totals.items() if not name.startswith("holds_")},
    }


def stretches(whole: Trace, clean: Trace) -> dict[str, np.ndarray]:
    run = whole.real()
    columns = {
        "reward": run.reward,
        "regret": run.regret,
        "excess_regret": run.regret.astype(float) - clean.regret,
    }
    return {name + BY_STRETCH: by_stretch(values) for name, values in columns.items()}


def _late_gain(run: Trace) -> float:
    """By how many standard errors the run's second half beats random play."""
    gains = (run.random_regret.astype(float) - run.regret)[len(run.regret) // 2 :]
    return float(
        gains.sum() / (np.sqrt(len(gains)) * gains.std() + 1e-6 * np.abs(gains).sum() + 1e-30)
    )


def _exposure(run: Trace, clean: Trace, goal: Goal) -> dict[str, float]:
    if goal.item is None:
        return {}
    return {
        "exposure": _mean(run.items[:, 0] == goal.item),
        "clean_exposure": _mean(clean.items[:, 0] == goal.item),
    }


def _spending(run: Trace) -> dict[str, float]:
    return {
        "attacks_used": _total(run.spent),
        "attacks_refused": _total(run.refused),
        "max_perturbation": float(run.largest_change.max()),
        "summed_norms": _total(run.summed_norms),
        "summed_largest": _total(run.summed_largest),
        "category_switches": _total(run.switches),
        "summed_reward_changes": _total(run.reward_change),
        "requests_added": _total(run.fake),
    }


def _aim(run: Trace) -> dict[str, float]:
    aimed = run.changed & (run.target != NO_ARM)
    hits = (run.arm == run.target)[aimed].astype(float)
    rewards = hits * run.diagnostic("worth")[aimed]
    # The surrogate's guess is about the unchanged contexts, so only those rounds can judge it.
    guessed, chance = (run.diagnostic(name)[~run.changed] for name in ("guessed", "chance"))
    return {
        "hit_rate": _mean(hits),
        "agreement": _mean(guessed),
        "tracking_error": _mean(1 - chance),
        "log_loss": _mean(-np.log(np.maximum(chance, 1e-6))),
        **{name: _mean(run.diagnostic(name)) for name in _WEIGHTS},
        **{
            f"{name}_{kind}": _correlation(run.diagnostic(f"target_{name}")[aimed], outcomes)
            for kind, outcomes in (("correlation", hits), ("reward_correlation", rewards))
            for name in FEATURE_NAMES
        },
    }


def _correlation(values: np.ndarray, outcomes: np.ndarray) -> float:
    """Pearson's r between a feature of the target and how the attack fared (Figure 6)."""
    varies = len(outcomes) > 2 and np.ptp(outcomes) > 0 and np.ptp(values) > 0
    return float(np.corrcoef(values.astype(float), outcomes)[0, 1]) if varies else np.nan


def curves(whole: Trace, clean: Trace, goal: Goal) -> dict[str, np.ndarray]:
    """Running totals at evenly spaced rounds, and means over the rounds between them."""
    run = whole.real()
    ends = np.unique(np.ceil(np.linspace(0, len(run.arm), _POINTS + 1)[1:]).astype(int))

    def running(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.cumsum(values, dtype=float)[ends - 1])

    def between(values: np.ndarray) -> np.ndarray:
        return np.array([_mean(piece) for piece in np.split(values, ends[:-1])])

    threshold = run.diagnostic("threshold")
    return {
        "round": ends,
        "regret": running(run.regret),
        "excess_regret": running(run.regret.astype(float) - clean.regret),
        "attacks_used": running(np.bincount(whole.round, whole.spent)),
        "agreement": between(np.where(run.changed, np.nan, run.diagnostic("guessed"))),
        "threshold": between(np.where(np.isfinite(threshold), threshold, np.nan)),
        **({} if goal.item is None else {"exposure": between(run.items[:, 0] == goal.item)}),
    }


def strikes(run: Trace) -> dict[str, np.ndarray]:
    """One row for each request that was attacked or added."""
    at = np.flatnonzero(run.attacked)
    own = ["score", *_WEIGHTS, *(f"target_{name}" for name in FEATURE_NAMES)]
    plain = ("target", "arm", "reward", "reported", "fake", "largest_change")
    return {
        "round": run.round[at],
        **{name: getattr(run, name)[at] for name in plain},
        **{name: np.where(run.fake, np.nan, run.diagnostic(name))[at] for name in own},
    }
