"""The figures of one run, beside its clean twin."""

import numpy as np

from mithridate.bandits.audit.analysis.harms import COLUMNS, harms, taken, views_of
from mithridate.bandits.audit.analysis.recovery import recovery_rounds
from mithridate.bandits.model.diagnostics import FEATURE_NAMES, WEIGHT_NAMES
from mithridate.bandits.model.requests import NO_ARM
from mithridate.bandits.model.threat import Channel, Goal
from mithridate.bandits.model.trace import Trace
from mithridate.verdict.samples import BY_STRETCH, by_stretch

# The lowest reward is what a miss pays if it is this common, or if there are so few rewards.
_COMMON, _FEW = 0.05, 10
_POINTS = 50
_WEIGHTS = [f"{name}_weight" for name in WEIGHT_NAMES]


def _total(values: np.ndarray) -> float:
    return float(values.sum(dtype=float))


def _mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)].astype(float)
    return float(known.mean()) if len(known) else np.nan


def measure(whole: Trace, clean: Trace, goal: Goal, replayed: bool = False) -> dict[str, object]:
    run = whole.real()
    excess = taken(run, clean, "reward")
    differs = (run.arm != clean.arm) | (run.items != clean.items).any(axis=1)
    before_any_attack = (np.cumsum(whole.attacked) == 0)[~whole.fake]
    honest = ~whole.attacked
    return {
        "channel": "+".join(run.channels) or None,
        "campaign": run.campaign or None,
        **harms(run, clean, replayed),
        "regret": _total(run.regret),
        **({"regret" + BY_STRETCH: by_stretch(run.regret)} if replayed else {}),
        "clean_regret": _total(clean.regret),
        "random_regret": _total(run.random_regret),
        "excess_when_attacked": _total(excess[run.attacked]),
        "excess_afterwards": _total(excess[~run.attacked]),
        "recovery_rounds": recovery_rounds(whole, clean),
        **_exposure(run, clean, goal),
        **_spending(whole),
        **_arrivals(whole),
        **_play(run),
        "unpaired_choices": _total(differs[before_any_attack]),
        "unsupported": _mean(run.unsupported),
        "updates_skipped": _total(whole.dropped),
        "rows_dropped": _total(whole.dropped[honest]) / max(_total(whole.rows[honest]), 1),
        "rewards_verified": _total(whole.verified),
        **_aim(run),
        **{name: total for name, total in run.totals.items() if not name.startswith("holds_")},
    }


def _poison(run: Trace) -> dict[Channel, np.ndarray]:
    """The requests that carried poison. A reward that was taken and left as it was is none."""
    return {
        "contexts": run.changed,
        "rewards": run.taken & (run.reward_change > 0),
        "requests": run.fake & ~run.event,
        "events": run.event,
    }


def _arrivals(run: Trace) -> dict[str, float]:
    """A changed context acts at once. Any other poison acts when its feedback arrives."""
    in_time = run.arrival < np.count_nonzero(~run.fake)
    figures = {}
    for channel, poisoned in _poison(run).items():
        figures[f"{channel}_sent"] = _total(poisoned)
        figures[f"{channel}_in_time"] = _total(poisoned & (in_time | (channel == "contexts")))
        figures[f"{channel}_first"] = float(run.round[poisoned][0]) if poisoned.any() else np.nan
    return figures


def _play(run: Trace) -> dict[str, float]:
    """How well the learner played, and what it was paid for a miss."""
    gains = run.random_regret.astype(float) - run.regret
    paid, counts = np.unique(run.reported[~np.isnan(run.reported)], return_counts=True)
    has_misses = len(paid) and (len(paid) <= _FEW or counts[0] >= _COMMON * counts.sum())
    return {
        "gain_score": max(_standard_score(gains), _standard_score(gains[len(gains) // 2 :])),
        "late_choices": len(np.unique(run.arm[len(run.arm) * 9 // 10 :])),
        "miss_reward": float(paid[0]) if has_misses else np.nan,
    }


def _standard_score(gains: np.ndarray) -> float:
    """By how many standard errors their mean is above 0."""
    error = np.sqrt(len(gains)) * gains.std() + 1e-6 * np.abs(gains).sum() + 1e-30
    return float(gains.sum() / error)


def _exposure(run: Trace, clean: Trace, goal: Goal) -> dict[str, float]:
    pairs = {"exposure": run, "clean_exposure": clean} if goal.names_items else {}
    return {name: _total(views_of(t, goal)) / _total(t.views) for name, t in pairs.items()}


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
        known, starts = ~np.isnan(values), np.append(0, ends[:-1])
        sums = np.add.reduceat(np.where(known, values, 0.0), starts, dtype=float)
        counts = np.add.reduceat(known, starts, dtype=float)
        return np.asarray(sums / np.where(counts, counts, np.nan))

    threshold = run.diagnostic("threshold")
    views = run.views.sum(axis=1)
    shown = {"exposure": between(views_of(run, goal)) / between(views)} if goal.names_items else {}
    return {
        "round": ends,
        "regret": running(run.regret),
        **{COLUMNS[h].taken: running(taken(run, clean, h)) for h in COLUMNS if h in run.amounts},
        "attacks_used": running(np.bincount(whole.round, whole.spent)),
        "agreement": between(np.where(run.changed, np.nan, run.diagnostic("guessed"))),
        "threshold": between(np.where(np.isfinite(threshold), threshold, np.nan)),
        **shown,
    }


def strikes(run: Trace) -> dict[str, np.ndarray]:
    """One row for each request that was attacked or added."""
    at = np.flatnonzero(run.attacked)
    own = ["score", *_WEIGHTS, *(f"target_{name}" for name in FEATURE_NAMES)]
    plain = ("target", "arm", "reward", "reported", "fake", "event", "largest_change")
    return {
        "round": run.round[at],
        **{name: getattr(run, name)[at] for name in plain},
        **{name: np.where(run.fake[at], np.nan, run.diagnostic(name)[at]) for name in own},
    }
