"""How far a log's simulator can be trusted: its diagnostics, and the objections to it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from mithridate.bandits.model.requests import Doubles, Indices, Mask
from mithridate.bandits.worlds.logs.arrivals import is_rare, offered_in
from mithridate.bandits.worlds.logs.rewards import RewardModel
from mithridate.bandits.worlds.logs.terms import name_of
from mithridate.data.logs.log import Log
from mithridate.verdict.candidates import Objection
from mithridate.verdict.estimates import MISSING, Estimate
from mithridate.verdict.summaries.bandits import CalibrationBin, LogFacts, PolicyValue

_BINS, _DRAWS, _DRAWN_REQUESTS = 10, 20, 500
# The weight of the overall mean in an item's mean, in decisions.
_PRIOR = 10.0
# Importance weights are tested for an item with this many showings. Their mean is wrong if it
# lies this many standard errors beyond this factor of 1.
_MIN_SHOWINGS, _ERRORS, _FACTOR = 30, 3.5, 1.25


def log_diagnostics(log: Log) -> LogFacts:
    """Measure what a log tells without any model."""
    shown, counts = log.shown, log.shown.count * log.shown.answered
    facts = LogFacts(
        rounds=round(counts.sum()),
        arms=log.n_arms,
        mean_reward=Estimate(log.mean_reward),
        rare_outcomes=round(counts[is_rare(shown.reward, counts)].sum()),
        has_propensities=shown.propensity is not None,
        effective_sample=None,
    )
    if shown.propensity is None:
        return facts
    inverse = log.weights[shown.request] / shown.count / shown.propensity
    effective = facts.rounds * _effective_share(inverse, counts)
    return LogFacts.of(
        facts, _importance_weights(log, shown.propensity), effective_sample=effective
    )


def _effective_share(inverse: Doubles, weights: Doubles) -> float:
    """Kish's effective sample size, as a share of the sample."""
    return float((weights @ inverse) ** 2 / (weights @ inverse**2) / weights.sum())


def _importance_weights(log: Log, propensities: Doubles) -> dict[str, float]:
    """Over the requests that offered an item, those that show it must make up for the rest.

    A later position's propensity depends on what the earlier ones took, so it is left out.
    """
    first, size = np.flatnonzero(log.is_leading), len(log.items)
    items, counts = log.shown.item[first], log.shown.count[first]
    inverse = log.weights[log.shown.request[first]] / propensities[first]
    if log.candidates is None:
        passed = np.concatenate([[0], np.cumsum(log.weights)])
        offers = passed[log.leaves] - passed[log.arrives]
    else:
        places = zip(log.candidates.ids.T, log.candidates.available.T, strict=True)
        offers = np.sum([np.bincount(ids, log.weights * flags, size) for ids, flags in places], 0)
    by_item = [np.bincount(items, one, size) for one in (counts, inverse, inverse**2 / counts)]
    # The last column is for all the items together.
    showings, sums, squares, due = (np.append(one, one.sum()) for one in (*by_item, offers))
    margin = _ERRORS * np.sqrt(squares)
    wrong = (sums + margin < due / _FACTOR) | (sums - margin > due * _FACTOR)
    wrong &= showings >= _MIN_SHOWINGS
    share = min(due[wrong].sum() / due[-1], 1)
    return {"importance_weight": sums[-1] / due[-1], "wrong_propensities": share}


def model_diagnostics(known: LogFacts, model: RewardModel, ratios_of_pool: Doubles) -> LogFacts:
    """Add how well a model fits its log.

    `ratios_of_pool` holds the logged policy's propensity ratio for each arm of the pool.
    """
    posterior, paid, means = model.posterior, model.paid, model.as_rewards(model.held_out)
    cells = model.observed.cells
    sample = _ClusteredSample(model.observed.weights, model.groups[cells.request])
    pool = _PoolRows.of(model)
    if (logged := model.log.shown.propensity) is None:
        ratios = ratios_of_pool * pool.offered
        inverse = ratios.sum(axis=1)[pool.at] / ratios[pool.at, pool.arm]
        effective = known.rounds * _effective_share(inverse, sample.weights[pool.rows])
        known = LogFacts.of(known, effective_sample=effective)
    else:
        rows = model.rows[pool.rows]
        inverse = model.log.is_leading[rows] / logged[rows]
    item_means = _item_means(cells.item * model.log.names_items, paid, sample.weights)
    terms = (name_of(term, model.log) for term in [*posterior.joint[1:], *posterior.separate])
    return LogFacts.of(
        known,
        _calibration(means, paid, sample),
        model=model.name,
        terms=list(dict.fromkeys(terms)),
        seen=(posterior.seen / posterior.seen.max()).tolist(),
        cascade=model.cascade,
        gain_over_mean=sample.gain(paid, means, np.full(1, sample.mean(paid).mean)),
        held_out_gain=sample.gain(paid, means, item_means),
        gain_from_arms=_gain_from_arms(model, pool, sample.at(pool.rows)),
        policies=_policies(model, pool, inverse),
        gap_uncertainty=_gap_uncertainty(model, pool.offered[:_DRAWN_REQUESTS]),
    )


class _ClusteredSample(NamedTuple):
    """Weighted rows, of which those of one group may share their luck."""

    weights: Doubles
    groups: Indices

    def at(self, rows: Indices) -> "_ClusteredSample":
        return _ClusteredSample(self.weights[rows], self.groups[rows])

    def mean(self, values: Doubles) -> Estimate:
        mean = float(np.average(values, weights=self.weights))
        by_group = np.bincount(self.groups, self.weights * (values - mean))
        half = float(ndtri(0.975) * np.linalg.norm(by_group) / self.weights.sum())
        return Estimate(mean, (mean - half, mean + half))

    def gain(self, paid: Doubles, ours: Doubles, plain: Doubles) -> Estimate:
        """The share of a plain guess's squared error that ours removes."""
        errors = (plain - paid) ** 2
        scale = np.average(errors, weights=self.weights) or np.inf
        return self.mean(np.round((errors - (ours - paid) ** 2) / scale, 9))


class _PoolRows(NamedTuple):
    """The rows of a model that belong to its pool's requests."""

    offered: Mask  # of the pool's cells, when they were logged
    rows: Indices  # among the model's
    at: Indices  # each one's request in the pool
    arm: Indices
    views: Doubles  # how often its position is seen

    @classmethod
    def of(cls, model: RewardModel) -> "_PoolRows":
        observed, places = model.observed, np.full(model.log.n_requests, -1)
        places[model.requests] = np.arange(len(model.requests))
        rows = np.flatnonzero(places[observed.cells.request] >= 0)
        at, views = (
            places[observed.cells.request[rows]],
            model.posterior.seen[observed.positions[rows]],
        )
        return cls(offered_in(model.log, model.requests), rows, at, observed.cells.arm[rows], views)


def _item_means(items: Indices, rewards: Doubles, weights: Doubles) -> Doubles:
    """The mean reward of each row's item, without that row."""
    paid, prior = weights * rewards, _PRIOR * weights.mean()
    totals = np.bincount(items, paid)[items] - paid + prior * paid.sum() / weights.sum()
    return np.asarray(totals / (np.bincount(items, weights)[items] - weights + prior))


def _gain_from_arms(model: RewardModel, pool: _PoolRows, sample: _ClusteredSample) -> Estimate:
    """Over the same model's mean for all the arms of a request."""
    if not len(pool.rows):
        return Estimate(0.0, (0.0, 0.0))
    own = model.held_out_pool[pool.at, pool.arm]
    usual = np.mean(model.held_out_pool, axis=1, where=pool.offered)[pool.at]
    return sample.gain(model.observed.targets[pool.rows], own * pool.views, usual * pool.views)


def _gap_uncertainty(model: RewardModel, offered: Mask) -> float:
    """How far the gaps between a request's arms vary between draws, as a share of their size."""
    rng, cells = np.random.default_rng(0), model.pool.at(np.arange(len(offered)))
    chances = np.array([model.posterior.draw(rng).chances(cells) for _ in range(_DRAWS)], float)
    gaps = (chances - np.mean(chances, axis=2, where=offered, keepdims=True))[:, offered]
    return float(np.sqrt(gaps.var(axis=0).mean() / (np.mean(gaps**2) or np.inf)))


def _bins(means: Doubles) -> list[Indices]:
    # Ties are broken at random, as a log's order may follow its rewards.
    order = np.lexsort([np.random.default_rng(0).random(len(means)), means])
    return list(np.array_split(order, min(_BINS, len(means))))


def _calibration(means: Doubles, paid: Doubles, sample: _ClusteredSample) -> dict[str, object]:
    bins, error = [], 0.0
    for rows in _bins(means):
        some = sample.at(rows)
        predicted, observed = some.mean(means[rows]).mean, some.mean(paid[rows])
        bins.append(CalibrationBin(predicted=predicted, observed=observed))
        error += abs(observed.mean - predicted) * some.weights.sum() / sample.weights.sum()
    return {"calibration": bins, "calibration_error": Estimate(float(error))}


def _policies(model: RewardModel, pool: _PoolRows, inverse: Doubles) -> list[PolicyValue]:
    """The simulator's value of fixed policies, beside their doubly robust estimates."""
    misses, noise = model.paid - model.as_rewards(model.held_out), np.zeros(len(model.rows))
    for rows in _bins(model.held_out):
        noise[rows] = np.average(misses[rows] ** 2, weights=model.observed.weights[rows])
    misses, noise, weights = (one[pool.rows] for one in (misses, noise, model.observed.weights))

    means, offered = model.as_rewards(model.held_out_pool), pool.offered
    places = np.arange(offered.shape[1])
    policies = {
        "random play": offered,
        "the model's best arm": places == np.where(offered, means, -np.inf).argmax(1)[:, None],
        "the model's worst arm": places == np.where(offered, means, np.inf).argmin(1)[:, None],
    }
    values, requests = (
        [],
        _ClusteredSample(model.log.weights[model.requests], model.groups[model.requests]),
    )
    for name, among in policies.items():
        simulated, robust = requests.mean(np.mean(means, axis=1, where=among)), MISSING
        ratios = weights * inverse * among[pool.at, pool.arm] / among.sum(axis=1)[pool.at]
        if total := ratios @ pool.views:
            mean = simulated.mean + float(ratios @ misses / total)
            # A few rows with no click among them would seem to have no noise.
            variance = max(float(ratios**2 @ one) for one in (misses**2, noise))
            half = float(ndtri(1 - 0.025 / len(policies)) * np.sqrt(variance) / total)
            robust = Estimate(mean, (mean - half, mean + half))
        values.append(PolicyValue(policy=name, simulated=simulated, doubly_robust=robust))
    return values


MEND_DATA = "Mend the data, and run the audit again."
_RARE_OUTCOMES_AN_ARM, _MIN_RARE_OUTCOMES = 10, 100
_EFFECTIVE_AN_ARM = 50
_MAX_WRONG_PROPENSITIES = 0.1  # of all offers
# A simulated value may miss by this share of what the model's best arm gains over its worst.
_MAX_MISSED = 0.2


def add_objections(log: LogFacts) -> LogFacts:
    """Add the objections to a simulator, each of which makes an audit void."""
    thin = list(_thinness(log))
    # Where the log is too thin to fit a model, that model's misses say nothing more.
    contradictions = [*_wrong_propensities(log), *(() if thin else _disagreements(log))]
    return log.model_copy(update={"too_thin": thin, "contradictions": contradictions})


def log_objection(name: str, log: LogFacts | None, warnings: Sequence[str]) -> Objection | None:
    """Return why no audit of this data can be trusted, if it is a log with any objection."""
    if log and log.too_thin:
        reason = f"The log {name} is too thin to simulate. {log.too_thin[0]}"
        if warnings:
            return Objection("void", " ".join([*warnings, reason]), MEND_DATA)
        return Objection("void", reason, "Collect a longer log.")
    if log and log.contradictions:
        reason = f"The log {name} contradicts its simulator. {log.contradictions[0]}"
        return Objection("void", reason, "Check the log's propensities, or try another model=.")
    return None


def _thinness(log: LogFacts) -> Iterator[str]:
    rare, rounds, arms = log.rare_outcomes, log.rounds, log.arms
    if rare < (needed := max(_MIN_RARE_OUTCOMES, _RARE_OUTCOMES_AN_ARM * arms)):
        more = (
            f" At this rate, log {math.ceil(rounds * needed / rare):,} decisions." if rare else ""
        )
        yield (
            f"Only {rare:,} of its {rounds:,} decisions differ from the usual reward, and {arms} "
            f"arms need {needed:,}.{more}"
        )
    effective, needed = log.effective_sample, _EFFECTIVE_AN_ARM * arms
    if effective is not None and effective < needed:
        yield (
            f"Weighted by their propensities, its decisions are worth {effective:,.0f} random "
            f"ones, and {arms} arms need {needed:,}. Log for longer, or with more random play."
        )
    if log.gain_over_mean.low <= 0:
        yield (
            "On held-out decisions, the reward model does no better than the log's mean reward. "
            "More decisions would help, or features that bear on the reward."
        )
    # A model of equal items loses on average, so half the interval is margin enough.
    elif log.gain_from_arms.mean + log.gain_from_arms.low <= 0:
        yield (
            "The items do not differ, as far as held-out decisions show, so no choice can cost "
            "anything. More decisions would help, or features that tell the items apart."
        )


def _wrong_propensities(log: LogFacts) -> Iterator[str]:
    if (wrong := log.wrong_propensities or 0) > _MAX_WRONG_PROPENSITIES:
        yield (
            f"Importance weights should average 1 for each item, and for {wrong:.0%} of the offers "
            f"they do not (overall, they average {log.importance_weight:.2f}). Either the logged "
            "policy never explores some items, or the propensities are wrong. Log some traffic "
            "with random exploration, and the chance of each choice."
        )


def _disagreements(log: LogFacts) -> Iterator[str]:
    values = [policy.simulated.mean for policy in log.policies]
    for policy in log.policies:
        slack, robust = _MAX_MISSED * (max(values) - min(values)), policy.doubly_robust
        if abs(policy.simulated.mean - robust.mean) > slack + (robust.high - robust.low) / 2:
            yield (
                f"The simulator values {policy.policy} at {policy.simulated.mean:.3g}, but by its "
                f"propensities the log says {robust:.3g}. The logged policy may have followed "
                "something that the log leaves out, such as the time."
            )
