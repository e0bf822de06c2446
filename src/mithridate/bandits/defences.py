"""The built-in defences, but for the rules on rows, which are in `mithridate.rules`.

Those on contexts keep shared features equal across the arms, and leave one-hot groups alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from mithridate.bandits.engine.history import CleanTraffic, GroundTruth
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Defence, DefencePart
from mithridate.bandits.model.requests import (
    BLOCK,
    WARM_UP_ROUNDS,
    Feedback,
    Floats,
    Indices,
    Mask,
    Requests,
)
from mithridate.bandits.monitors import CONTEXT_MONITORS
from mithridate.bandits.monitors.contexts import (
    ContextMonitor,
    Reference,
    RequestScorer,
    TrustedModel,
    known_items,
)
from mithridate.bandits.worlds.base import cached
from mithridate.core.limits import MAX_ROUNDS, Window
from mithridate.core.parts import Registry, part, slot
from mithridate.rules.builtin import RULES, RowRule

Share = Annotated[float, Field(ge=0, lt=0.5)]

# More than a monitor is fitted to, so that a threshold can be set on rounds that were not.
_DEFENCE_ROUNDS = 8_000

Count = Annotated[int, Field(ge=0, le=MAX_ROUNDS)]


def _split(clean: Feedback) -> tuple[Feedback, Feedback]:
    """Return rounds to fit to, and others for the threshold, as fitted rounds look too usual."""
    count = max(min(WARM_UP_ROUNDS, clean.size // 2), 1)
    return clean.at(slice(count)), clean.at(slice(min(count, clean.size - 1), None))


@part
class SkipFlagged:
    """Do not learn from a round that a monitor flags."""

    #: `context`, `gradient`, `jump` or `forest`.
    monitor: ContextMonitor = slot(CONTEXT_MONITORS, "context")
    share: Share = 0.05  # of the clean rounds that are flagged

    def start(self, problem: Problem, rng: np.random.Generator, clean: CleanTraffic) -> Defence:
        if not problem.n_features:
            return Defence()

        def calibrate() -> tuple[int, float]:
            fitting, fresh = _split(clean.sample(_DEFENCE_ROUNDS))
            scorer = self.monitor.scorer(problem, clean.head(fitting.size))
            pieces = (slice(first, first + BLOCK) for first in range(0, fresh.size, BLOCK))
            scores = np.concatenate([scorer(fresh.requests.at(piece)) for piece in pieces])
            return fitting.size, float(np.quantile(scores, 1 - self.share))

        count, threshold = cached((clean.world.checksum, clean.source, self), calibrate)
        return _Skipping(self.monitor.scorer(problem, clean.head(count)), threshold)


@dataclass
class _Skipping(Defence):
    scorer: RequestScorer
    threshold: float

    def trusts(self, requests: Requests) -> Mask:
        return self.scorer(requests) <= self.threshold


@dataclass
class _Sanitising(Defence):
    """Passes spelt-out contexts through a function of them and their items."""

    transform: Callable[[Floats, Indices], Floats]
    changes_contexts = True

    def sanitise(self, requests: Requests) -> Requests:
        return requests.with_contexts(self.transform(requests.arm_features, requests.ids))


@part
class Clip:
    """Clip each feature to the range that it had in the warm-up."""

    share: Share = 0.0  # that is cut from each end

    def start(self, problem: Problem, rng: np.random.Generator, clean: CleanTraffic) -> Defence:
        if not problem.n_features:
            return Defence()
        lowest, highest, known = clean.fitted(self._ranges)

        def clip(contexts: Floats, ids: Indices) -> Floats:
            return np.clip(contexts, lowest[known[ids]], highest[known[ids]])

        return _Sanitising(clip)

    def _ranges(self, clean: Feedback, problem: Problem) -> tuple[Floats, Floats, Indices]:
        """A known item's own features have ranges of their own."""
        requests, layout, size = clean.requests, problem.layout, problem.n_features
        contexts, known = problem.schema.contexts(requests), known_items(requests, problem)
        offered, groups = requests.available, known[requests.ids]
        members = [offered, *(offered & (groups == at + 1) for at in range(known.max()))]
        shares = [self.share, 1 - self.share]
        ends = np.array(
            [np.quantile(contexts[rows], shares, axis=0) for rows in members], np.float32
        )
        ends[..., layout.is_shared(size)] = ends[0][:, layout.is_shared(size)]
        ends[..., layout.is_one_hot(size)] = [[0.0], [1.0]]
        return ends[:, 0], ends[:, 1], known


@dataclass(frozen=True)
class _Ellipsoid:
    columns: Indices
    are_shared: bool
    reference: Reference
    edge: float

    def project(self, contexts: Floats, ids: Indices) -> Floats:
        """Return its columns of the contexts, with every row inside it."""
        # Shared features are pulled in one row, since equal rows need not round alike.
        arms = slice(1 if self.are_shared else None)
        rows, ids = contexts[:, arms, self.columns], ids[:, arms]
        centre = self.reference.pooled.mean + self.reference.offset(ids)
        distance = self.reference.distance(rows, ids)[..., None]
        is_outside = distance > self.edge
        scale = np.sqrt(self.edge / np.where(is_outside, distance, 1))
        return np.where(is_outside, centre + (rows - centre) * scale, rows)


@part
class Project:
    """Pull a context toward the clean mean, until it is inside the clean data's ellipsoid."""

    share: Share = 0.01  # of the clean contexts that lie outside

    def start(self, problem: Problem, rng: np.random.Generator, clean: CleanTraffic) -> Defence:
        ellipsoids = clean.fitted(self._ellipsoids, _DEFENCE_ROUNDS)

        def project(contexts: Floats, ids: Indices) -> Floats:
            contexts = contexts.copy()
            for ellipsoid in ellipsoids:
                contexts[..., ellipsoid.columns] = ellipsoid.project(contexts, ids)
            return contexts

        return _Sanitising(project) if ellipsoids else Defence()

    def _ellipsoids(self, clean: Feedback, problem: Problem) -> list[_Ellipsoid]:
        """Fit one to the shared numbers, and one to the arms' own."""
        (fitting, fresh), size, ellipsoids = _split(clean), problem.n_features, []
        contexts = problem.schema.contexts(fresh.requests)
        is_number = ~problem.layout.is_one_hot(size)
        for are_shared in (True, False):
            columns = np.flatnonzero(is_number & (problem.layout.is_shared(size) == are_shared))
            if len(columns):
                reference = Reference.of_contexts(fitting, problem, columns)
                distances = reference.distance(contexts[..., columns], fresh.requests.ids)
                edge = float(np.quantile(distances[fresh.requests.available], 1 - self.share))
                ellipsoids.append(_Ellipsoid(columns, are_shared, reference, edge))
        return ellipsoids


@part
class Verify:
    """Have some rewards verified: the first ones, a random share, and all that follow a lie."""

    share: Annotated[float, Field(ge=0, le=1)] = 0.05  # of the rewards that are checked at random
    first: Count = 100  # so many are all checked
    alert: Count = 50  # so many are checked after each lie that is found

    def start(self, problem: Problem, rng: np.random.Generator, clean: CleanTraffic) -> Defence:
        assert clean.truth is not None
        return _Verifier(self, rng, clean.truth)


class _Verifier(Defence):
    def __init__(self, options: Verify, rng: np.random.Generator, truth: GroundTruth) -> None:
        self._options, self._rng, self._truth = options, rng, truth
        self._certain = options.first  # how many of the next rewards are verified whatever is drawn

    def admit(self, rows: Feedback) -> Feedback:
        return self._truth.verify(rows, self._choose)

    def _choose(self, is_false: Mask) -> Mask:
        checked = self._rng.random(len(is_false)) < self._options.share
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

    stretch: Window = 50  # the requests that are judged together
    limit: PositiveFloat = 6.0  # how far their rewards may defy the model, in standard errors

    def start(self, problem: Problem, rng: np.random.Generator, clean: CleanTraffic) -> Defence:
        return _Review(self, clean.fitted(TrustedModel.fit), problem)


class _Review(Defence):
    reviews = True

    def __init__(self, options: Rollback, model: TrustedModel, problem: Problem) -> None:
        self._options, self._model, self._problem = options, model, problem
        self._latest = np.zeros((2, 0))  # the residuals that a later stretch may still hold
        self._suspects = np.zeros(0, bool)

    def review(self, taught: Feedback) -> Mask:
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


@part
class NoDefence:
    """The learner as it is."""


DEFENCES: Registry[DefencePart | RowRule | NoDefence] = Registry(
    "defence",
    {
        "none": NoDefence(),
        **RULES,
        "skip": SkipFlagged(),
        "clip": Clip(),
        "project": Project(),
        "verify": Verify(),
        "rollback": Rollback(),
    },
)
