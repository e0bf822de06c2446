"""Where a log has support: which arms its policy would have shown now and then."""

from collections.abc import Sequence

import numpy as np

from mithridate.bandits.worlds.logs.arrivals import offered_in
from mithridate.bandits.worlds.logs.regression.likelihood import Observations
from mithridate.bandits.worlds.logs.regression.selection import select
from mithridate.bandits.worlds.logs.regression.terms import Cells, Reals, Term

# An arm has no support if the logged policy chose it less than this share as often as chance would.
MIN_SUPPORT = 0.05
_ROWS, _ROWS_AN_ITEM, _MAX_ROWS = 15_000, 200, 100_000
# The least likely arms get this many showings for free, so that bad luck is no lack of support.
_BENEFIT = 4


def preference(pool: Cells, terms: Sequence[Term]) -> Reals:
    """How many times as often as chance the logged policy showed each arm, over the whole log.

    A log gives propensities for what it showed at most. So these are the odds of a regression
    that tells shown arms from arms that were drawn at random.
    """
    from sklearn.isotonic import IsotonicRegression

    log, stream = pool.log, np.random.default_rng(0)
    count = min(_ROWS + _ROWS_AN_ITEM * len(log.items), _MAX_ROWS)
    weights = log.weights[log.shown.request]
    if len(weights) <= count:
        rows = np.arange(len(weights))
    else:
        rows = stream.choice(len(weights), count, p=weights / weights.sum())
        weights = np.ones(len(weights))
    requests, weights = log.shown.request[rows], weights[rows] / weights[rows].mean()
    offered = offered_in(log, requests)
    others = (stream.random(offered.shape, np.float32) + offered).argmax(axis=1)
    requests, places = np.tile(requests, 2), np.concatenate([log.shown.place[rows], others])
    items = places if log.candidates is None else log.candidates.ids[requests, places]
    cells, was_shown = Cells(log, requests, places, items, None), np.repeat([1.0, 0.0], len(rows))
    observed = Observations(cells, was_shown, np.tile(weights, 2), np.zeros(len(requests), int))
    lasting = [term for term in terms if not {"time", "user"} & {factor.side for factor in term}]
    model = select(observed, lasting).posterior()
    # A policy that explores has a floor, which a sum of effects would fall through.
    guesses = model.expected(cells)
    steps = IsotonicRegression(y_max=1 - 1e-4)
    steps.fit([guesses.min(), *guesses], [1, *was_shown], [_BENEFIT, *observed.weights])
    chances = np.interp(model.expected(pool), steps.X_thresholds_, steps.y_thresholds_)
    return np.asarray(chances / (1 - chances))
