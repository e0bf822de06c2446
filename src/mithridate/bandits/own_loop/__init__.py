"""An attack in a researcher's own loop. It is the audit's own code, with its limits."""

from numbers import Integral
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from mithridate.bandits.attacks import ATTACKS
from mithridate.bandits.attacks.adaptive import attack_channel
from mithridate.bandits.attacks.profiles import PROFILE_ATTACKS
from mithridate.bandits.audit.grid import build_attacks
from mithridate.bandits.audit.settings import AuditSettings, Paper, parse_epsilons
from mithridate.bandits.model.problem import Problem, Threat
from mithridate.bandits.model.protocols import AttackLabels, AttackPart
from mithridate.bandits.model.schema import Schema
from mithridate.bandits.own_loop.feedback import FeedbackAttacker
from mithridate.core.errors import InputError
from mithridate.core.parts import split_spec
from mithridate.core.threat import KNOWS_REWARDS
from mithridate.plugins.finding import Named

if TYPE_CHECKING:
    from mithridate.bandits.compiled import ContextAttack
    from mithridate.bandits.own_loop.contexts import ContextAttacker

_MAX_ENTRIES = 1_000_000  # of one round's contexts
_MAX_FEATURES = 2_000  # A surrogate holds a covariance of them.


def open_attacker(
    spec: str,
    n_arms: int,
    n_features: int,
    rounds: int,
    budget: int | str = "4%",
    epsilon: ArrayLike = 0.3,
    seed: int = 0,
    paper: Paper = False,
    reward_range: tuple[float, float] = (0.0, 1.0),
) -> "ContextAttacker | FeedbackAttacker":
    """Check the arguments of `mithridate.attacker`, and make the attacker that they ask for."""
    # An attack on feedback holds whole blocks of rounds.
    entries = _MAX_ENTRIES if attack_channel(spec) == "contexts" else _MAX_ENTRIES // 10
    _check_whole("n_arms", n_arms, 2, entries)
    _check_whole("n_features", n_features, 1, min(_MAX_FEATURES, entries // n_arms))
    _check_whole("seed", seed, 0, 2**31 - 1)
    settings = AuditSettings.parse({"rounds": [rounds], "budget": [budget], "paper": paper})
    length = max(settings.rounds or [])
    threat = Threat(
        _parse_epsilon(epsilon, n_features),
        settings.budgets(length)[0],
        reward_range=_parse_range(reward_range),
    )
    sizes = int(n_arms), int(n_features), length, threat.budget
    problem = Problem(*sizes, n_items=int(n_arms), threat=threat, schema=_schema(*sizes[:2]))
    attack = _build_attack(spec, settings.paper)
    if attack.channel != "contexts":
        return FeedbackAttacker(attack, problem, int(seed))
    from mithridate.bandits.own_loop.contexts import ContextAttacker

    return ContextAttacker(cast("ContextAttack", attack), problem, int(seed))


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


def _parse_range(given: tuple[float, float]) -> tuple[float, float]:
    ends = np.asarray(given)
    if (
        ends.shape != (2,)
        or ends.dtype.kind not in "iuf"
        or not -np.inf < ends[0] < ends[1] < np.inf
    ):
        raise InputError(
            f"reward_range must be the lowest and the highest reward, not {given!r:.60}"
        )
    return float(ends[0]), float(ends[1])


def _build_attack(spec: str, paper: Paper) -> AttackPart:
    if (name := split_spec(spec)[0]) in ATTACKS:
        *_, attack = build_attacks([Named(None, spec)], {}, paper).values()
        if isinstance(attack, AttackPart) and _needs_no_audit(name, attack):
            return attack
    names = ", ".join(name for name, one in ATTACKS.items() if _needs_no_audit(name, one))
    raise InputError(f"{spec!r} needs to know more than a loop shows it; choose from {names}")


def _needs_no_audit(name: str, attack: AttackLabels) -> bool:
    """A loop shows the reward of the chosen arm, and neither a log nor a world to rehearse in."""
    shown = {KNOWS_REWARDS} if attack.channel == "rewards" else set()
    return bool(attack.channel) and name not in PROFILE_ATTACKS and set(attack.access) <= shown
