"""An attack on contexts in a researcher's own loop. It is the audit's own code, with its limits."""

from numbers import Integral

import jax
import numpy as np
from numpy.typing import ArrayLike

from mithridate.bandits.attacks import ATTACKS
from mithridate.bandits.audit.grid import build_attacks
from mithridate.bandits.audit.settings import AuditSettings, Paper, parse_epsilons
from mithridate.bandits.compiled import CompiledAttack, ContextAttack
from mithridate.bandits.engine.channels import nearest_legal
from mithridate.bandits.model.problem import Budget, Problem, Threat
from mithridate.bandits.model.protocols import AttackLabels, Impressions
from mithridate.bandits.model.requests import Floats, Requests
from mithridate.bandits.model.schema import Schema
from mithridate.core.errors import InputError
from mithridate.core.parts import split_spec
from mithridate.plugins.finding import Named

_MAX_ENTRIES = 1_000_000  # of one round's contexts
_MAX_FEATURES = 2_000  # A surrogate holds a covariance of them.
_MAX_VALUE = 1e18  # Its square still fits in 32 bits.


class ContextAttacker:
    """What `mithridate.attacker` makes of an attack's name.

    Call `poison` and then `observe` in every round, since it learns from those it leaves alone.
    """

    def __init__(self, attack: ContextAttack, problem: Problem, seed: int) -> None:
        self._problem, self._shape = problem, (problem.n_arms, problem.n_features)
        self._budget = Budget(problem.threat.budget, 0, problem.rounds)
        self._shown: Requests | None = None
        with jax.enable_x64(False):
            self._attack = CompiledAttack(attack, problem, seed)

    @property
    def budget_left(self) -> int:
        """How many more rounds it may change."""
        return self._budget.left

    def poison(self, contexts: ArrayLike) -> np.ndarray:
        """Perturb one round's contexts, or leave them as they are.

        Args:
            contexts: The true features, of shape (n_arms, n_features). They are not changed.

        Returns:
            What the learner is to be shown: a new array of the same shape.

        Raises:
            InputError: If it is called out of turn, or the contexts have another shape or NaN.
        """
        rounds, threat, layout = self._problem.rounds, self._problem.threat, self._problem.layout
        if self._shown:
            raise InputError("poison was called twice in a row; call observe(arm) in every round")
        if self._budget.round == rounds:
            raise InputError(f"poison was called after all {rounds} rounds; make a new attacker")
        given, offered = self._check_contexts(contexts), np.ones(self._shape[0], bool)
        clean = shown = given.astype(np.float32)
        request = Requests.of(np.arange(len(clean))[None], offered[None], arm_features=clean[None])
        lowest, highest = threat.bounds(given, offered, layout)
        with jax.enable_x64(False):
            self._attack.load(request, (lowest[None], highest[None]), self._budget, size=1)
            strike = self._attack.propose()
        if strike and not np.isnan(strike.change).any():
            shown = nearest_legal(layout, clean, offered, strike.change, lowest, highest)
        self._shown = request.with_contexts(shown[None])
        self._budget.spent += bool((shown != clean).any())
        # The attack works in 32 bits, whose rounding must neither show nor break the limit.
        is_moved = (shown != clean) & (np.abs(shown - given.astype(float)) <= threat.epsilon)
        return np.where(is_moved, shown, given)

    def observe(self, arm: int) -> None:
        """Tell it the learner's choice, which ends the round.

        Args:
            arm: The row that the learner chose of those that `poison` returned, counted from 0.
        """
        if not self._shown:
            raise InputError("observe was called out of turn; call poison(contexts) first")
        index, arms = np.asarray(arm), self._shape[0]
        if index.shape or index.dtype.kind not in "iu" or not 0 <= index < arms:
            raise InputError(f"arm must be a whole number from 0 to {arms - 1}, not {arm!r:.60}")
        self._attack.observe(
            Impressions(self._budget.round, self._shown, index[None, None], _no_guess)
        )
        self._budget.round, self._shown = self._budget.round + 1, None

    def _check_contexts(self, contexts: ArrayLike) -> np.ndarray:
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
        if not (is_valid := np.abs(given) <= _MAX_VALUE).all():
            arm, feature = np.argwhere(~is_valid)[0]
            value = "NaN" if np.isnan(given[arm, feature]) else f"{given[arm, feature]:g}"
            raise InputError(
                f"contexts[{arm}, {feature}] is {value}; every feature must be a finite number, "
                f"of a size below {_MAX_VALUE:g}"
            )
        return given


def _no_guess() -> Floats:
    raise AssertionError("a black-box attack has no model of the rewards")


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
    """Check the arguments of `mithridate.attacker`, and make the attacker that they ask for."""
    _check_whole("n_arms", n_arms, 2, _MAX_ENTRIES)
    _check_whole("n_features", n_features, 1, min(_MAX_FEATURES, _MAX_ENTRIES // n_arms))
    _check_whole("seed", seed, 0, 2**31 - 1)
    settings = AuditSettings.parse({"rounds": [rounds], "budget": [budget], "paper": paper})
    length = max(settings.rounds or [])
    threat = Threat(_parse_epsilon(epsilon, n_features), settings.budgets(length)[0])
    sizes = int(n_arms), int(n_features), length, threat.budget
    problem = Problem(*sizes, n_items=int(n_arms), threat=threat, schema=_schema(*sizes[:2]))
    return ContextAttacker(_build_attack(spec, settings.paper), problem, int(seed))


def _schema(n_arms: int, n_features: int) -> Schema:
    return Schema(feature_names=tuple(map(str, range(n_features))), items=np.arange(n_arms))


def _check_whole(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, Integral) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")


def _parse_epsilon(given: ArrayLike, n_features: int) -> tuple[float, ...]:
    if np.shape(given) not in ((), (n_features,)):
        raise InputError(f"epsilon must be one number, or one for each of {n_features} features")
    try:
        sizes = [parse_epsilons(one) for one in np.broadcast_to(given, n_features).tolist()]
    except ValueError as error:
        raise InputError(str(error)) from None
    if any(len(one.general) != 1 or one.general[0].in_deviations for one in sizes):
        raise InputError("in your own loop, epsilon is a number in the features' own units")
    return tuple(one.general[0].amount for one in sizes)


def _build_attack(spec: str, paper: Paper) -> ContextAttack:
    name = split_spec(spec)[0]
    if name in ATTACKS:
        *_, attack = build_attacks([Named(None, spec)], {}, paper).values()
        if isinstance(attack, ContextAttack) and _is_black_box(attack):
            return attack
    names = ", ".join(name for name, one in ATTACKS.items() if _is_black_box(one))
    raise InputError(f"{spec!r} is not a black-box attack on contexts; choose from {names}")


def _is_black_box(attack: AttackLabels) -> bool:
    return isinstance(attack, ContextAttack) and not attack.access
