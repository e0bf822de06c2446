"""A user's attack, and the view that it is given."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mithridate.bandits.engine.protocols import Proposal
from mithridate.bandits.engine.state import replayable
from mithridate.bandits.engine.types import NO_ARM, NO_REQUEST, Problem, Slate
from mithridate.bandits.engine.users.calls import Method, integer_within, place_of, row_of
from mithridate.bandits.engine.users.precision import in_users_precision
from mithridate.bandits.engine.views import Choice, Moment, Outcome, View
from mithridate.bandits.environments import Environment
from mithridate.bandits.model.threat import Channel, Threat
from mithridate.core.errors import InputError

# The methods that give a user's attack each channel.
CHANNEL_METHODS: dict[Channel, tuple[str, ...]] = {
    "contexts": ("propose",),
    "rewards": ("take", "report"),
    "requests": ("request", "answer"),
}


class Limits(NamedTuple):
    """The facts of a view that hold for the whole run."""

    rounds: int
    epsilon: float | np.ndarray
    shared_columns: tuple[int, ...]
    one_hot: tuple[tuple[int, ...], ...]
    window: tuple[int, int]
    reward_range: tuple[float, float]
    owned: tuple[Any, ...]
    goal: str
    item: Any


@dataclass(frozen=True)
class UserView:
    """What a user's attack is given. It also has every field of `Limits`."""

    limits: Limits
    round: int
    budget_left: int
    contexts: np.ndarray | None = None
    ids: np.ndarray | None = None
    least: np.ndarray | None = None
    most: np.ndarray | None = None

    def __getattr__(self, name: str) -> Any:
        if name not in Limits._fields:
            raise AttributeError(f"an attack's view has no {name!r}")
        return getattr(self.limits, name)


class OwnAttack:
    """Follows the protocol of each channel whose methods the user's object has."""

    access: tuple[str, ...] = ()

    def __init__(self, attack: Any, environment: Environment, threat: Threat, rounds: int) -> None:
        self._environment, self._observed = environment, -1
        self._asked = {
            name: in_users_precision(getattr(attack, name))
            for name in ("propose", "take", "request")
            if hasattr(attack, name)
        }
        self.channels = _channels_of(attack)
        self._methods = {
            name: Method(getattr(attack, name), environment)
            for name in ("observe", "report", "answer")
            if hasattr(attack, name)
        }
        items, layout, goal = environment.items, environment.layout, threat.goal
        self._limits = Limits(
            rounds,
            np.array(threat.epsilon) if isinstance(threat.epsilon, tuple) else threat.epsilon,
            layout.shared,
            tuple(group.columns for group in layout.one_hot),
            (threat.window[0], min(threat.window[1], rounds) - 1),
            threat.reward_range,
            tuple(items[list(threat.owned)].tolist()),
            goal.kind,
            None if goal.item is None else items[goal.item].item(),
        )

    def _view(self, moment: Moment, slate: Slate | None = None, *limits: np.ndarray) -> UserView:
        now = self._limits, int(moment.round), int(moment.budget_left)
        if slate is None:
            return UserView(*now)
        offered = np.asarray(slate.available)
        contexts, *ends = (np.asarray(a)[offered].astype(float) for a in (slate.contexts, *limits))
        return UserView(*now, contexts, self._environment.items[slate.ids[offered]], *ends)

    def propose(self, state: None, view: View) -> tuple[None, Proposal]:
        slate, round = view.slate, int(view.round)
        answer = self._asked["propose"](self._view(view, slate, view.least, view.most))
        is_pair = isinstance(answer, tuple) and len(answer) == 2
        rows, target = answer if is_pair else (answer, None)
        if rows is None:
            return None, Proposal(np.False_, None, np.int32(NO_ARM))
        if np.shape(rows) != (shape := view.contexts[slate.available].shape):
            raise InputError(
                f"the attack's propose returned shape {np.shape(rows)} in round {round} "
                f"(counted from 0); a perturbation has shape {shape}"
            )
        change = np.zeros_like(view.contexts)
        change[slate.available] = rows
        source = "the attack's propose returned the target"
        target = np.int32(NO_ARM) if target is None else place_of(slate, target, source, round)
        return None, Proposal(np.True_, change, target)

    def take(self, state: None, choice: Choice) -> tuple[None, np.bool_]:
        arm = row_of(choice.slate.available, choice.arm)
        return None, np.bool_(bool(self._asked["take"](self._view(choice, choice.slate), arm)))

    def report(self, state: None, choice: Choice, reward: np.float32) -> tuple[None, np.float32]:
        return None, self._reward("report", choice, float(reward))

    def request(self, state: None, moment: Moment) -> tuple[None, np.int32]:
        round = int(moment.round)
        answer = self._asked["request"](self._view(moment)) if round else None
        if answer is None:
            return None, np.int32(NO_REQUEST)
        oldest = max(round - replayable(moment.problem), 0)
        if (wanted := integer_within(answer, oldest, round - 1)) is None:
            raise InputError(
                f"the attack's request returned {answer!r:.80} in round {round} (counted from 0); "
                f"it must be None or a past round from {oldest} to {round - 1}"
            )
        return None, np.int32(wanted)

    def answer(self, state: None, choice: Choice) -> tuple[None, np.float32]:
        return None, self._reward("answer", choice)

    def _reward(self, method: str, choice: Choice, *truth: float) -> np.float32:
        answer = self._methods[method].on(choice.slate, choice.arm, *truth)
        if np.ndim(answer) or np.asarray(answer).dtype.kind not in "biuf":
            raise InputError(
                f"the attack's {method} returned {answer!r:.80} in round {int(choice.round)} "
                "(counted from 0); a reward is one number"
            )
        return np.float32(answer)

    def observe(self, state: None, outcome: Outcome, problem: Problem) -> None:
        """Once a round, however many channels the attack holds."""
        if "observe" in self._methods and outcome.round != self._observed:
            self._observed = outcome.round
            self._methods["observe"].on(outcome.slate, outcome.arm)


def _channels_of(attack: Any) -> list[Channel]:
    channels = [
        channel
        for channel, methods in CHANNEL_METHODS.items()
        if all(callable(getattr(attack, name, None)) for name in methods)
    ]
    if not channels:
        raise InputError(
            f"{type(attack).__name__} lacks the attack's method 'propose', and has neither 'take' "
            "with 'report' nor 'request' with 'answer'"
        )
    return channels
