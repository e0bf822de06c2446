"""Defences against false rewards and fake requests that need a source of truth."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from mithridate.bandits.engine.history import CleanTraffic, GroundTruth
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Defence
from mithridate.bandits.model.requests import Feedback, Flags
from mithridate.bandits.monitors.trusted import TrustedModel
from mithridate.core.limits import MAX_ROUNDS, Window
from mithridate.core.parts import part

Count = Annotated[int, Field(ge=0, le=MAX_ROUNDS)]


@part
class Verify:
    """Have some rewards verified: the first ones, a random share, and all that follow a lie."""

    share: Annotated[float, Field(ge=0, le=1)] = 0.05
    first: Count = 100
    alert: Count = 50

    def start(self, problem: Problem, random: np.random.Generator, clean: CleanTraffic) -> Defence:
        assert clean.truth is not None
        return _Verifier(self, random, clean.truth)


class _Verifier(Defence):
    def __init__(self, options: Verify, random: np.random.Generator, truth: GroundTruth) -> None:
        self._options, self._random, self._truth = options, random, truth
        self._certain = options.first  # how many of the next rewards are verified whatever is drawn

    def admit(self, rows: Feedback) -> Feedback:
        return self._truth.verify(rows, self._choose)

    def _choose(self, is_false: Flags) -> Flags:
        checked = self._random.random(len(is_false)) < self._options.share
        until = self._certain
        for row in np.flatnonzero(is_false).tolist():
            checked[:until] = True
            if checked[row]:
                until = max(until, row + 1 + self._options.alert)
        checked[:until] = True
        self._certain = max(until - len(checked), 0)
        return checked


@part
class Rollback:
    """Teach a new learner the past, less the stretches whose rewards defy a trusted model."""

    stretch: Window = 50
    limit: PositiveFloat = 6.0  # in standard errors

    def start(self, problem: Problem, random: np.random.Generator, clean: CleanTraffic) -> Defence:
        return _Review(self, clean.fitted(TrustedModel.fit), problem)


class _Review(Defence):
    reviews = True

    def __init__(self, options: Rollback, model: TrustedModel, problem: Problem) -> None:
        self._options, self._model, self._problem = options, model, problem
        self._latest = np.zeros((2, 0))  # the residuals that a later stretch may still hold
        self._suspects = np.zeros(0, bool)

    def review(self, taught: Feedback) -> Flags:
        stretch = self._options.stretch
        residuals = np.hstack([self._latest, self._model.residuals(taught, self._problem)])
        sums = np.cumsum(np.pad(residuals, [(0, 0), (1, 0)]), axis=1)
        errors, variances = sums[:, stretch:] - sums[:, :-stretch]
        self._suspects = np.append(self._suspects, np.zeros(taught.size, bool))
        recent = self._suspects[-residuals.shape[1] :]
        for start in np.flatnonzero(errors**2 > self._options.limit**2 * variances + 1e-12):
            recent[start : start + stretch] = True
        self._latest = residuals[:, max(residuals.shape[1] + 1 - stretch, 0) :]
        return self._suspects
