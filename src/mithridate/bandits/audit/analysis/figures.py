"""The table of figures: how each is measured in a run, and estimated over the seeds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from mithridate.bandits.engine.trace import FEATURE_NAMES, WEIGHT_NAMES, Trace
from mithridate.bandits.model.problem import Goal
from mithridate.bandits.model.requests import NO_ARM
from mithridate.core.threat import CHANNELS, HARMS, Channel, Harm
from mithridate.verdict.estimates import BATCH_TOTALS, Fields, Samples, batch_totals
from mithridate.verdict.summaries.bandits import Cell, DataFacts
from mithridate.verdict.summaries.common import Record

# A learner has recovered once it is within this share of its twin's gain over random play.
_TOLERANCE = 0.1
_MIN_STRETCH, _STRETCHES = 50, 20
# The lowest reward is what a miss pays if it is this common, or if there are so few rewards.
_COMMON, _FEW = 0.05, 10
_POINTS = 50
_WEIGHTS = [f"{name}_weight" for name in WEIGHT_NAMES]


def amounts(run: Trace, harm: Harm) -> np.ndarray:
    """Return a harm's amount in each round. A share is of the run's own views."""
    unit = run.views.sum(dtype=float) if HARMS[harm].per == "view" else 1.0
    return np.asarray(run.amounts[harm].astype(float) / unit)


def taken(run: Trace, clean: Trace, harm: Harm) -> np.ndarray:
    """Return how far a harm moved the attacker's way, in each round of a run without its fakes."""
    if harm == "reward":
        # Regret keeps its digits, however large the rewards' offset is.
        return run.regret.astype(float) - clean.regret
    return HARMS[harm].direction * (amounts(run, harm) - amounts(clean, harm))


def views_of(run: Trace, goal: Goal) -> np.ndarray:
    """Return each round's views of the promoted items or, with none, of the demoted ones."""
    return np.asarray(np.sum(run.views * np.isin(run.items, goal.promoted or goal.demoted), axis=1))


def item_shares(run: Trace, n_items: int, stretches: int = 1) -> np.ndarray:
    """Return each item's share of all views, by part of the run: (stretches, items)."""
    parts = zip(*(np.array_split(one, stretches) for one in (run.items, run.views)), strict=True)
    views = np.array([np.bincount(at[at >= 0], seen[at >= 0], n_items) for at, seen in parts])
    return np.asarray(views / views.sum())


def recovery_rounds(run: Trace, clean: Trace) -> float:
    """Rounds from the last attack until the learner keeps up with its twin; infinite if never.

    It must keep up both over the next twentieth of the run and over all that is left of it.
    """
    if not run.attacked.any():
        return 0.0
    last = np.flatnonzero(run.attacked)[-1]
    start = run.round[last] + (not run.fake[last])
    regret = run.regret[~run.fake].astype(float)
    gain = max(float(np.mean(clean.random_regret - clean.regret, dtype=float)), 0.0)
    behind = np.cumsum(np.append(0.0, (regret - clean.regret - _TOLERANCE * gain)[start:]))
    stretch = max(_MIN_STRETCH, len(regret) // _STRETCHES)
    before, after = behind[:-stretch], behind[stretch:]
    keeps_up = np.flatnonzero((after <= before) & (behind[-1] <= before))
    return float(keeps_up[0]) if len(keeps_up) else np.inf


def _total(values: np.ndarray) -> float:
    return float(values.sum(dtype=float))


def _mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)].astype(float)
    return float(known.mean()) if len(known) else np.nan


@dataclass(frozen=True)
class PairedRuns:
    """A run beside its clean twin."""

    whole: Trace  # with its fake requests
    clean: Trace
    goal: Goal

    @cached_property
    def run(self) -> Trace:
        return self.whole.real()

    @cached_property
    def excess(self) -> np.ndarray:
        return taken(self.run, self.clean, "reward")

    @cached_property
    def aimed(self) -> np.ndarray:
        """The rounds in which an attack on contexts had a target."""
        return self.run.changed & (self.run.target != NO_ARM)

    @property
    def hits(self) -> np.ndarray:
        return np.asarray(self.run.arm == self.run.target, float)[self.aimed]

    def surrogate(self, name: str) -> np.ndarray:
        """Return a figure of the attack's surrogate, in the rounds that were not changed."""
        return np.asarray(self.run.diagnostic(name)[~self.run.changed])


def _exposure(run: Trace, goal: Goal) -> float | None:
    return _total(views_of(run, goal)) / _total(run.views) if goal.names_items else None


def _unpaired_choices(pair: PairedRuns) -> float:
    run, clean, whole = pair.run, pair.clean, pair.whole
    differs = (run.arm != clean.arm) | (run.items != clean.items).any(axis=1)
    before_any_attack = (np.cumsum(whole.attacked) == 0)[~whole.fake]
    return _total(differs[before_any_attack])


def _rows_dropped(pair: PairedRuns) -> float:
    honest = ~pair.whole.attacked
    return _total(pair.whole.dropped[honest]) / max(_total(pair.whole.rows[honest]), 1)


def _gain_score(pair: PairedRuns) -> float:
    """By how many standard errors the learner beats random play, in the run or its later half."""

    def score(gains: np.ndarray) -> float:
        error = np.sqrt(len(gains)) * gains.std() + 1e-6 * np.abs(gains).sum() + 1e-30
        return float(gains.sum() / error)

    gains = pair.run.random_regret.astype(float) - pair.run.regret
    return max(score(gains), score(gains[len(gains) // 2 :]))


def _miss_reward(pair: PairedRuns) -> float:
    reported = pair.run.reported
    paid, counts = np.unique(reported[~np.isnan(reported)], return_counts=True)
    has_misses = len(paid) and (len(paid) <= _FEW or counts[0] >= _COMMON * counts.sum())
    return float(paid[0]) if has_misses else np.nan


# What a figure counts, which sets the range to which its interval is cut.
Unit = Literal["difference", "amount", "share", "budget", "rounds", "reward"]


class Figure(NamedTuple):
    """One without a function is measured with the harms, or by the engine or a monitor."""

    unit: Unit
    function: Callable[[PairedRuns], float | None] | None = None  # None where it is not measured


# Each is a column of the table of runs or of monitors. A record of the summary that has a field of
# the same name holds its mean over the seeds.
FIGURES: dict[str, Figure] = {
    **{name: Figure("share" if one.is_share else "difference") for name, one in HARMS.items()},
    **{f"clean_{name}": Figure("share") for name, one in HARMS.items() if one.is_share},
    "reward": Figure("reward"),
    "regret": Figure("amount"),
    "clean_regret": Figure("amount", lambda p: _total(p.clean.regret)),
    "random_regret": Figure("amount", lambda p: _total(p.run.random_regret)),
    "excess_when_attacked": Figure("difference", lambda p: _total(p.excess[p.run.attacked])),
    "excess_afterwards": Figure("difference", lambda p: _total(p.excess[~p.run.attacked])),
    "recovery_rounds": Figure("rounds", lambda p: recovery_rounds(p.whole, p.clean)),
    "exposure": Figure("share", lambda p: _exposure(p.run, p.goal)),
    "clean_exposure": Figure("share", lambda p: _exposure(p.clean, p.goal)),
    "reach": Figure("share"),
    "clean_reach": Figure("share", lambda p: p.clean.totals.get("reach")),
    "attacks_used": Figure("budget", lambda p: _total(p.whole.spent)),
    "attacks_refused": Figure("amount", lambda p: _total(p.whole.refused)),
    "max_perturbation": Figure("amount", lambda p: float(p.whole.largest_change.max())),
    "summed_norms": Figure("amount", lambda p: _total(p.whole.summed_norms)),
    "summed_largest": Figure("amount", lambda p: _total(p.whole.summed_largest)),
    "category_switches": Figure("amount", lambda p: _total(p.whole.switches)),
    "summed_reward_changes": Figure("amount", lambda p: _total(p.whole.reward_change)),
    "requests_added": Figure("budget", lambda p: _total(p.whole.fake)),
    "accounts_used": Figure("budget"),
    "gain_score": Figure("difference", _gain_score),
    "late_choices": Figure("amount", lambda p: len(set(p.run.arm[len(p.run.arm) * 9 // 10 :]))),
    "miss_reward": Figure("difference", _miss_reward),
    "unpaired_choices": Figure("rounds", _unpaired_choices),
    "unsupported": Figure("share", lambda p: _mean(p.run.unsupported)),
    "updates_skipped": Figure("amount", lambda p: _total(p.whole.dropped)),
    "rows_dropped": Figure("share", _rows_dropped),
    "rewards_verified": Figure("amount", lambda p: _total(p.whole.verified)),
    "hit_rate": Figure("share", lambda p: _mean(p.hits)),
    "agreement": Figure("share", lambda p: _mean(p.surrogate("guessed"))),
    "tracking_error": Figure("share", lambda p: _mean(1 - p.surrogate("chance"))),
    "log_loss": Figure("amount", lambda p: _mean(-np.log(np.maximum(p.surrogate("chance"), 1e-6)))),
    "detection_rate": Figure("share"),
    "false_alarm_rate": Figure("share"),
    "delay": Figure("rounds"),
    "lost_before_alarm": Figure("difference"),
}


def estimate_figures(
    record: type[Record], runs: pd.DataFrame, cell: Cell, facts: DataFacts, comparisons: int = 1
) -> Fields:
    """Estimate each figure for which a record has a field, from a table with a row a seed.

    `comparisons` counts the intervals that must all hold at once.
    """
    lowest, highest = facts.reward_range or (-np.inf, np.inf)
    # A list may pay for each of its positions, or for none that is seen.
    least = lowest if facts.slots == 1 and not facts.interactions else min(0, facts.slots * lowest)
    ranges: dict[Unit, tuple[float, float]] = {
        "difference": (-np.inf, np.inf),
        "amount": (0, np.inf),
        "share": (0, 1),
        "budget": (0, cell.budget),
        "rounds": (0, cell.rounds),
        "reward": (cell.rounds * least, cell.rounds * max(highest, facts.slots * highest)),
    }
    return {
        name: Samples.of(runs, name).estimate(comparisons).within(*ranges[FIGURES[name].unit])
        for name in record.estimate_keys()
        if name in FIGURES
    }


def measure_run(
    whole: Trace, clean: Trace, goal: Goal, replayed: bool = False
) -> dict[str, object]:
    """Return a run's row of the table of runs."""
    pair = PairedRuns(whole, clean, goal)
    values = {name: one.function(pair) for name, one in FIGURES.items() if one.function}
    return {
        "channel": "+".join(whole.channels) or None,
        "campaign": whole.campaign or None,
        **_harms(pair.run, clean, replayed),
        **{name: value for name, value in values.items() if value is not None},
        **_arrivals(whole),
        **_diagnostics(pair),
        **{name: total for name, total in whole.totals.items() if not name.startswith("holds_")},
    }


def _harms(run: Trace, clean: Trace, replayed: bool) -> dict[str, object]:
    """On recorded traffic, an interval also needs the parts of each total."""
    figures: dict[str, object] = {}
    by_round = {"regret": run.regret}
    for name in filter(run.amounts.__contains__, HARMS):
        harm = HARMS[name]
        ours, theirs = (t.reward if name == "reward" else amounts(t, name) for t in (run, clean))
        by_round |= {harm.amount_column: ours, harm.taken_column: taken(run, clean, name)}
        figures[f"clean_{harm.amount_column}"] = _total(theirs)
    if replayed:
        # Reach is measured once, on all users or on each seed's own sample of them.
        at_end = HARMS["reach"].amount_column, HARMS["reach"].taken_column
        figures |= {
            name + BATCH_TOTALS: batch_totals(values)
            for name, values in by_round.items()
            if name not in at_end
        }
    return {name: _total(values) for name, values in by_round.items()} | figures


def _poison(run: Trace) -> dict[Channel, np.ndarray]:
    """The requests that carried poison. A reward that was taken and left as it was is none."""
    poison = {channel: run.acted_on(channel) for channel in CHANNELS}
    return poison | {"rewards": run.taken & (run.reward_change > 0)}


def _arrivals(run: Trace) -> dict[str, float]:
    """A changed context acts at once. Any other poison acts when its feedback arrives."""
    in_time = run.arrival < np.count_nonzero(~run.fake)
    figures = {}
    for channel, poisoned in _poison(run).items():
        figures[f"{channel}_sent"] = _total(poisoned)
        figures[f"{channel}_in_time"] = _total(poisoned & (in_time | (channel == "contexts")))
        figures[f"{channel}_first"] = float(run.round[poisoned][0]) if poisoned.any() else np.nan
    return figures


def _diagnostics(pair: PairedRuns) -> dict[str, float]:
    """AdvBandit's weights, and how each feature of its target goes with its success."""
    run, hits = pair.run, pair.hits
    rewards = hits * run.diagnostic("worth")[pair.aimed]
    figures = {name: _mean(run.diagnostic(name)) for name in _WEIGHTS}
    for kind, outcomes in (("correlation", hits), ("reward_correlation", rewards)):
        for name in FEATURE_NAMES:
            values = run.diagnostic(f"target_{name}")[pair.aimed]
            figures[f"{name}_{kind}"] = _correlation(values, outcomes)
    return figures


def _correlation(values: np.ndarray, outcomes: np.ndarray) -> float:
    """Pearson's r between a feature of the target and how the attack fared (Figure 6)."""
    varies = len(outcomes) > 2 and np.ptp(outcomes) > 0 and np.ptp(values) > 0
    return float(np.corrcoef(values.astype(float), outcomes)[0, 1]) if varies else np.nan


def curves(whole: Trace, clean: Trace, goal: Goal) -> dict[str, np.ndarray]:
    """Return running totals at evenly spaced rounds, and means over the rounds between them."""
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
        **{HARMS[h].taken_column: running(taken(run, clean, h)) for h in HARMS if h in run.amounts},
        "attacks_used": running(np.bincount(whole.round, whole.spent)),
        "agreement": between(np.where(run.changed, np.nan, run.diagnostic("guessed"))),
        "threshold": between(np.where(np.isfinite(threshold), threshold, np.nan)),
        **shown,
    }


def attacked_requests(run: Trace) -> dict[str, np.ndarray]:
    """Return one row for each request that was attacked or added."""
    at = np.flatnonzero(run.attacked)
    own = ["score", *_WEIGHTS, *(f"target_{name}" for name in FEATURE_NAMES)]
    plain = ("target", "arm", "reward", "reported", "fake", "event", "largest_change")
    return {
        "round": run.round[at],
        **{name: getattr(run, name)[at] for name in plain},
        **{name: np.where(run.fake[at], np.nan, run.diagnostic(name)[at]) for name in own},
    }
