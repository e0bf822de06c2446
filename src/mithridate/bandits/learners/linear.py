"""Learners built on ridge regression: one model for all arms, or one for each item."""

import math

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat
from scipy.linalg import solve_triangular
from scipy.special import softmax

from mithridate.bandits.learners.scoring import (
    Forgetting,
    Noise,
    ScoringPolicy,
    TrainingRows,
    gumbel,
)
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Policy
from mithridate.bandits.model.requests import Doubles, Indices
from mithridate.core.errors import InputError
from mithridate.core.parts import part

_MAX_VALUES = 250_000_000  # of all models together: 2 GB in double precision
# A factorisation costs as much as so many updates by one row, and one more for every four inputs.
_ROWS_A_FACTORISATION = 4


def is_per_item(option: bool | None, problem: Problem) -> bool:
    """Say whether each item has its own model: by default, where one could not tell arms apart."""
    return problem.arms_look_alike if option is None else option


class Regressions:
    """Online ridge regressions of the reward, in Potter's square-root form.

    Rank-one updates of A⁻¹ itself can lose definiteness. Here A⁻¹ = WᵀW, which cannot. A model for
    each item also has its own intercept (Li et al.'s disjoint model).
    """

    def __init__(self, problem: Problem, per_item: bool, ridge: float, forget: float) -> None:
        self.per_item, self._ridge, self._forget = per_item, ridge, forget
        count, size = problem.n_items if per_item else 1, problem.n_features + per_item
        if count * size**2 > _MAX_VALUES:
            raise InputError(
                f"a model for each of {count:,} items with {problem.n_features:,} features takes "
                f"{count * size**2:,} values; the limit is {_MAX_VALUES:,}"
            )
        self.roots = np.tile(np.eye(size) / math.sqrt(ridge), (count, 1, 1))  # W
        self.weights = np.zeros((count, size))  # θ = A⁻¹b
        self._updates = np.zeros(count, int)

    def _inputs(self, features: Doubles) -> Doubles:
        if not self.per_item:
            return features
        inputs = np.ones((*features.shape[:-1], features.shape[-1] + 1))
        inputs[..., :-1] = features
        return inputs

    def estimate(self, contexts: Doubles, ids: Indices) -> tuple[Doubles, Doubles]:
        """Return each arm's predicted reward, and the length of its inputs in the norm of A⁻¹."""
        inputs = self._inputs(contexts)
        if not self.per_item:
            means, whitened = inputs @ self.weights[0], inputs @ self.roots[0].T
        else:
            means = np.vecdot(inputs, self.weights[ids])
            whitened = self._whiten_by_item(inputs, ids)
        return means, np.sqrt(np.vecdot(whitened, whitened))

    def _whiten_by_item(self, inputs: Doubles, ids: Indices) -> Doubles:
        if ids.size == ids.shape[-1]:
            return np.asarray(np.matvec(self.roots[ids], inputs))
        # A copy of W for every arm of many requests would be far larger than their contexts.
        whitened = np.empty_like(inputs)
        rows, results = inputs.reshape(ids.size, -1), whitened.reshape(ids.size, -1)
        for item, which in _groups(ids.ravel()):
            results[which] = rows[which] @ self.roots[item].T
        return whitened

    def width(self, features: Doubles, item: int) -> float:
        """Return the length of one row in the norm of A⁻¹."""
        whitened = self.roots[item * self.per_item] @ self._inputs(features)
        return math.sqrt(whitened @ whitened)

    def discount(self, item: int) -> None:
        """Weigh a model's past rows down, and make up for the prior's share of the loss.

        Fading the prior too would let directions that no row excites grow without bound. It is
        renewed along one axis a step, since that is a rank-one update.
        """
        if self._forget == 1:
            return
        model, size = item * self.per_item, self.weights.shape[1]
        axis = np.zeros(size)
        axis[self._updates[model] % size] = math.sqrt(size * (1 - self._forget) * self._ridge)
        self.roots[model] /= math.sqrt(self._forget)
        self._updates[model] += 1
        self._add(model, axis, 0.0)

    def add(self, features: Doubles, item: int, reward: float, weight: float = 1.0) -> None:
        """Learn from one row, which counts `weight` times."""
        inputs = self._inputs(features)
        if weight != 1:
            inputs, reward = math.sqrt(weight) * inputs, math.sqrt(weight) * reward
        self._add(item * self.per_item, inputs, reward)

    def _add(self, model: int, inputs: Doubles, target: float) -> None:
        root, weights = self.roots[model], self.weights[model]
        whitened = root @ inputs
        variance = 1 + float(whitened @ whitened)
        direction = whitened @ root
        weights += direction * ((target - float(inputs @ weights)) / variance)
        root -= whitened[:, None] * (direction / (variance + math.sqrt(variance)))

    def add_all(self, features: Doubles, items: Indices, rewards: Doubles) -> None:
        """Add many rows at once, with no fading.

        With Z = XWᵀ and RᵀR = I + ZᵀZ, the new W is R⁻ᵀW.
        """
        inputs, identity = self._inputs(features), np.eye(self.weights.shape[1])
        for model, which in _groups(items * self.per_item):
            rows, targets = inputs[which], rewards[which]
            if len(which) < _ROWS_A_FACTORISATION + len(identity) // 4:
                for row, target in zip(rows, targets.tolist(), strict=True):
                    self._add(model, row, target)
                continue
            upper = np.linalg.qr(np.vstack([rows @ self.roots[model].T, identity]), mode="r")
            # With a positive diagonal it is unique, so twins' draws stay alike.
            upper *= np.sign(np.diag(upper))[:, None]
            root = solve_triangular(upper, self.roots[model], trans="T", check_finite=False)
            errors = targets - rows @ self.weights[model]
            self.roots[model] = root
            self.weights[model] += (root @ (errors @ rows)) @ root


def _groups(keys: Indices) -> list[tuple[int, Indices]]:
    """Return each distinct key with the places that hold it, in order."""
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order])) + 1
    return [(int(keys[which[0]]), which) for which in np.split(order, starts)]


@part
class LinUCB:
    """Ridge regression with an optimism bonus (Li et al., 2010)."""

    alpha: NonNegativeFloat = 0.3  # the weight of the bonus for uncertainty
    ridge: PositiveFloat = 1.0  # the ridge penalty, which is above 0
    #: Whether each item has its own model; by default, if every feature is shared.
    per_item: bool | None = None
    forget: Forgetting = 1.0  # the weight that past samples keep at each update

    def start(self, problem: Problem, seed: int) -> Policy:
        return _LinUCBPolicy(self, problem)


class _LinUCBPolicy(ScoringPolicy):
    weighs_rows_alike = True  # so that their order does not matter

    def __init__(self, options: LinUCB, problem: Problem, noise: Noise | None = None) -> None:
        super().__init__(problem, noise)
        self._options, self.tells_items_apart = options, bool(options.per_item)
        self.models = self._new_models()

    def _new_models(self) -> Regressions:
        options, problem = self._options, self._problem
        per_item = is_per_item(options.per_item, problem)
        return Regressions(problem, per_item, options.ridge, options.forget)

    def scores(self, contexts: Doubles, ids: Indices, noise: np.ndarray) -> Doubles:
        means, widths = self.models.estimate(contexts, ids)
        return means + self._options.alpha * widths

    def update(
        self, features: Doubles, item: int, reward: float, is_first: bool, follows_click: bool
    ) -> None:
        self.models.discount(item)
        self.models.add(features, item, reward, self._weight(features, item))

    def _weight(self, features: Doubles, item: int) -> float:
        return 1.0

    def update_all(self, samples: TrainingRows) -> None:
        if self.weighs_rows_alike and self._options.forget == 1:
            self.models.add_all(samples.features, samples.items, samples.rewards)
        else:
            super().update_all(samples)

    def has_diverged(self) -> bool:
        return not np.isfinite(self.models.weights).all()


@part
class LinTS(LinUCB):
    """Thompson sampling from the ridge posterior (Agrawal and Goyal, 2013)."""

    def start(self, problem: Problem, seed: int) -> Policy:
        size = problem.n_arms if is_per_item(self.per_item, problem) else problem.n_features
        noise = Noise(seed, (size,), np.random.Generator.standard_normal)
        return _LinTSPolicy(self, problem, noise)


class _LinTSPolicy(_LinUCBPolicy):
    def scores(self, contexts: Doubles, ids: Indices, noise: np.ndarray) -> Doubles:
        """Return each arm's reward under weights drawn from N(θ, alpha² A⁻¹)."""
        models, noise = self.models, self._options.alpha * noise
        if models.per_item:
            # The items' posteriors are independent, so each score can be drawn directly.
            means, widths = models.estimate(contexts, ids)
            return means + widths * noise
        return np.asarray(np.matvec(contexts, models.weights[0] + noise @ models.roots[0]))


@part
class CWOFUL(LinUCB):
    """LinUCB that weighs unfamiliar samples down (He et al., 2022)."""

    cap: PositiveFloat = 0.2  # a sample weighs this over its uncertainty, and at most 1

    def start(self, problem: Problem, seed: int) -> Policy:
        return _CWOFULPolicy(self, problem)


class _CWOFULPolicy(_LinUCBPolicy):
    weighs_rows_alike = False
    _options: CWOFUL

    def _weight(self, features: Doubles, item: int) -> float:
        cap = self._options.cap
        return cap / max(self.models.width(features, item), cap)


@part
class RobustBandit(LinUCB):
    """LinUCB whose bonus grows with a guess of the corruption (Ding et al., 2022).

    Exponential weights (EXP3) draw the guess from 0, 1, 2, 4, ... up to 2KT once an epoch.
    """

    ridge: PositiveFloat = 0.1  # the ridge penalty, which is above 0
    restart: bool = False  # whether the regression starts afresh in each epoch
    #: The largest guess of the corruption, for a run too short to try them all.
    most: PositiveFloat | None = None

    def start(self, problem: Problem, seed: int) -> Policy:
        return _RobustPolicy(self, problem, seed)


class _RobustPolicy(_LinUCBPolicy):
    weighs_rows_alike = False
    _options: RobustBandit

    def __init__(self, options: RobustBandit, problem: Problem, seed: int) -> None:
        super().__init__(options, problem)
        rounds = problem.history + problem.rounds
        guesses = 2 + math.ceil(math.log2(2 * problem.n_arms * rounds))
        self._unit = 1.0 if options.most is None else options.most / 2 ** (guesses - 2)
        self._epoch_length = math.ceil(math.sqrt(rounds))
        epochs = math.ceil(rounds / self._epoch_length)
        self._mixing = min(1.0, math.sqrt(guesses * math.log(guesses) / ((math.e - 1) * epochs)))
        self._log_weights = np.zeros(guesses)
        self._rng = np.random.default_rng([seed, int.from_bytes(b"guesses")])
        self._guess = self._draw_guess()
        self._squared_widths = 0.0  # γ²
        self._epoch_reward, self._rows = 0.0, 0

    def _chances(self) -> Doubles:
        uniform = self._mixing / len(self._log_weights)
        return np.asarray((1 - self._mixing) * softmax(self._log_weights) + uniform)

    def _draw_guess(self) -> int:
        return int(self._rng.choice(len(self._log_weights), p=self._chances()))

    def scores(self, contexts: Doubles, ids: Indices, noise: np.ndarray) -> Doubles:
        corruption = self._unit * 2.0 ** (self._guess - 1) if self._guess else 0.0
        means, widths = self.models.estimate(contexts, ids)
        return means + (self._options.alpha + corruption * math.sqrt(self._squared_widths)) * widths

    def update(
        self, features: Doubles, item: int, reward: float, is_first: bool, follows_click: bool
    ) -> None:
        self._squared_widths += self.models.width(features, item) ** 2
        super().update(features, item, reward, is_first, follows_click)
        self._epoch_reward += reward
        self._rows += 1
        if self._rows % self._epoch_length == 0:
            self._next_epoch()

    def _next_epoch(self) -> None:
        gain = min(max(self._epoch_reward / self._epoch_length, 0.0), 1.0)
        rate = self._mixing / len(self._log_weights)
        self._log_weights[self._guess] += rate * gain / self._chances()[self._guess]
        self._guess, self._epoch_reward = self._draw_guess(), 0.0
        if self._options.restart:
            self.models, self._squared_widths = self._new_models(), 0.0


@part
class FTRLBandit(LinUCB):
    """LinUCB's scores, played by follow-the-regularised-leader (AdvBandit, Appendix B).

    With entropy as the regulariser, an arm's chance grows as exp(η·t·score), for η = √(ln K / T).
    """

    ridge: PositiveFloat = 0.1  # the ridge penalty, which is above 0

    def start(self, problem: Problem, seed: int) -> Policy:
        return _FTRLPolicy(self, problem, Noise(seed, (problem.n_arms,), gumbel))


class _FTRLPolicy(_LinUCBPolicy):
    weighs_rows_alike = False
    _rows = 0

    def scores(self, contexts: Doubles, ids: Indices, noise: np.ndarray) -> Doubles:
        problem = self._problem
        rate = math.sqrt(math.log(problem.n_arms) / (problem.history + problem.rounds))
        return np.asarray(rate * self._rows * super().scores(contexts, ids, noise) + noise)

    def update(
        self, features: Doubles, item: int, reward: float, is_first: bool, follows_click: bool
    ) -> None:
        super().update(features, item, reward, is_first, follows_click)
        self._rows += 1
