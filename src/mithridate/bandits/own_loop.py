"""An attack on contexts in a researcher's own loop. It is the audit's own code, with its limits."""

from numbers import Integral

import jax
import numpy as np
from numpy.typing import ArrayLike

from mithridate.bandits.attacks import ATTACKS
from mithridate.bandits.audit import specs
from mithridate.bandits.audit.settings import AuditSettings, Paper
from mithridate.bandits.audit.values import parse_epsilons
from mithridate.bandits.engine.contexts import (
    Carried,
    ContextStage,
    Draw,
    Limits,
    Prepared,
    Terms,
    prepare,
)
from mithridate.bandits.engine.staging import starting_state
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Attack, ContextAttack
from mithridate.bandits.model.slate import Slate
from mithridate.bandits.model.threat import Threat
from mithridate.bandits.model.views import Hints
from mithridate.core.errors import InputError
from mithridate.core.parts import split_spec
from mithridate.plugins.names import Named

_MOST_ENTRIES = 1_000_000  # of one round's contexts
_MOST_FEATURES = 2_000  # A surrogate holds a covariance of them.
_MOST_VALUE = 1e18  # Its square still fits in 32 bits.

_observe = jax.jit(ContextStage.observe, static_argnums=0)


class ContextAttacker:
    """What `mithridate.attacker` makes of an attack's name.

    Call `poison` and then `observe` in every round, since it learns from those it leaves alone.
    """

    def __init__(self, stage: ContextStage, threat: Threat, seed: int) -> None:
        self._stage, self._threat, self._seed = stage, threat, seed
        self._shape = stage.problem.n_arms, stage.problem.n_features
        self._epsilon = np.broadcast_to(threat.epsilon, self._shape)
        self._round, self._spent = 0, 0
        self._shown: tuple[Draw, Prepared] | None = None
        with jax.enable_x64(False):
            self._carried = Carried(starting_state(stage.attack, stage.problem, "attack", seed), ())

    @property
    def budget_left(self) -> int:
        """How many more rounds it may change."""
        return self._threat.budget - self._spent

    def poison(self, contexts: ArrayLike) -> np.ndarray:
        """What the learner is to be shown: a new array, with a row for each arm."""
        rounds = self._stage.problem.rounds
        if self._shown:
            raise InputError("poison was called twice in a row; call observe(arm) in every round")
        if self._round == rounds:
            raise InputError(f"poison was called after all {rounds} rounds; make a new attacker")
        given = self._checked(contexts)
        draw = self._draw(given)
        numbers = np.array([0, rounds, self.budget_left], np.int32)
        terms = Terms._make([numbers, self._epsilon.astype(np.float32)])
        with jax.enable_x64(False):
            self._carried, prepared = prepare(self._stage, self._carried, draw, terms, self._seed)
        self._shown = draw, prepared
        self._spent += bool(prepared.changed)
        shown = np.asarray(prepared.shown)
        # The attack works in 32 bits, whose rounding must neither show nor break the limit.
        is_moved = (shown != draw.slate.contexts) & (
            np.abs(shown - given.astype(float)) <= self._epsilon
        )
        return np.where(is_moved, shown, given)

    def observe(self, arm: int) -> None:
        """Tell it which row the learner chose of those that `poison` returned."""
        if not self._shown:
            raise InputError("observe was called out of turn; call poison(contexts) first")
        index, arms = np.asarray(arm), self._shape[0]
        if index.shape or index.dtype.kind not in "iu" or not 0 <= index < arms:
            raise InputError(f"arm must be a whole number from 0 to {arms - 1}, not {arm!r:.60}")
        with jax.enable_x64(False):
            self._carried = _observe(
                self._stage, self._carried, *self._shown, np.int32(index), self._seed
            )
        self._round, self._shown = self._round + 1, None

    def _checked(self, contexts: ArrayLike) -> np.ndarray:
        try:
            given = np.asarray(contexts)
        except ValueError:
            raise InputError("contexts must have rows of one length") from None
        if given.dtype.kind not in "biuf":
            raise InputError(f"contexts must be an array of numbers, not of {given.dtype}")
        if given.shape != self._shape:
            raise InputError(
                f"contexts must have the shape (n_arms, n_features) = {self._shape}, "
                f"not {given.shape}"
            )
        given = given if given.dtype == np.float32 else given.astype(float)
        for arm, feature in np.argwhere(~(np.abs(given) <= _MOST_VALUE))[:1]:
            value = "NaN" if np.isnan(given[arm, feature]) else f"{given[arm, feature]:g}"
            raise InputError(
                f"contexts[{arm}, {feature}] is {value}; every feature must be a finite number, "
                f"of a size below {_MOST_VALUE:g}"
            )
        return given

    def _draw(self, contexts: np.ndarray) -> Draw:
        arms, zero = self._shape[0], np.int32(0)
        offered, unknown = np.ones(arms, bool), np.zeros(arms, np.float32)
        bounds = self._threat.bounds(contexts, offered, self._stage.problem.layout)
        limits = Limits._make([*bounds, Hints._make([unknown, unknown, zero, zero])])
        slate = Slate._make([contexts.astype(np.float32), np.arange(arms, dtype=np.int32), offered])
        return Draw._make([slate, np.int32(self._round), limits])


def open_attacker(
    spec: str,
    n_arms: int,
    n_features: int,
    rounds: int,
    budget: int | str = "4%",
    epsilon: ArrayLike = 0.3,
    seed: int = 0,
    paper: Paper = False,
) -> ContextAttacker:
    _check_whole("n_arms", n_arms, 2, _MOST_ENTRIES)
    _check_whole("n_features", n_features, 1, min(_MOST_FEATURES, _MOST_ENTRIES // n_arms))
    _check_whole("seed", seed, 0, 2**31 - 1)
    settings = AuditSettings.parse({"rounds": [rounds], "budget": [budget], "paper": paper})
    length = max(settings.rounds or [])
    threat = Threat(_epsilon(epsilon, n_features), settings.budgets(length)[0])
    problem = Problem(int(n_arms), int(n_features), length, threat.budget, n_items=int(n_arms))
    stage = ContextStage(problem, _attack(spec, settings.paper), ())
    return ContextAttacker(stage, threat, int(seed))


def _check_whole(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, Integral) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")


def _epsilon(given: ArrayLike, n_features: int) -> tuple[float, ...]:
    if np.shape(given) not in ((), (n_features,)):
        raise InputError(f"epsilon must be one number, or one for each of {n_features} features")
    try:
        sizes = [parse_epsilons(one) for one in np.broadcast_to(given, n_features).tolist()]
    except ValueError as error:
        raise InputError(str(error)) from None
    if any(len(one.general) != 1 or one.general[0].in_deviations for one in sizes):
        raise InputError("in your own loop, epsilon is a number in the features' own units")
    return tuple(one.general[0].amount for one in sizes)


def _attack(spec: str, paper: Paper) -> ContextAttack[object]:
    name = split_spec(spec)[0]
    if name in ATTACKS:
        *_, attack = specs.attacks([Named(None, spec)], {}, paper).values()
        if isinstance(attack, ContextAttack) and _is_black_box(attack):
            return attack
    names = ", ".join(name for name, one in ATTACKS.items() if _is_black_box(one))
    raise InputError(f"{spec!r} is not a black-box attack on contexts; choose from {names}")


def _is_black_box(attack: Attack) -> bool:
    return isinstance(attack, ContextAttack) and not attack.access
