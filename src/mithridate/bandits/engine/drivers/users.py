"""Users' plain objects, wrapped to follow the engine's protocols.

They are shown float64 copies, with one row for each arm on offer, and their answers are checked.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, repeat
from numbers import Integral
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from mithridate.bandits.engine.blocks import each_row
from mithridate.bandits.engine.drivers.precision import in_users_precision
from mithridate.bandits.engine.protocols import Proposal
from mithridate.bandits.engine.state import replayable
from mithridate.bandits.engine.threat import Channel, Threat
from mithridate.bandits.engine.types import NO_ARM, NO_REQUEST, Feedback, Log, Problem, Slate
from mithridate.bandits.engine.views import Choice, Moment, Outcome, View
from mithridate.bandits.environments import Environment
from mithridate.core.errors import InputError
from mithridate.plugins.code import named_parameters

_SEARCH_DEPTH, _SEARCH_WIDTH = 3, 50

# The methods that give a user's attack each channel.
CHANNEL_METHODS: dict[Channel, tuple[str, ...]] = {
    "contexts": ("propose",),
    "rewards": ("take", "report"),
    "requests": ("request", "answer"),
}


class _Method:
    """A user's method, which is also given `ids` and `shared_columns` if it names them."""

    def __init__(self, function: Callable[..., Any], environment: Environment) -> None:
        named = named_parameters(function)
        self._function, self._items = in_users_precision(function), environment.items
        self.wants_ids = "ids" in named
        self._facts = (
            {"shared_columns": environment.layout.shared} if "shared_columns" in named else {}
        )

    def bound_to(self, ids: np.ndarray) -> Callable[..., Any]:
        """The method with its keywords, at no cost if it takes none."""
        keywords = {"ids": self._items[ids], **self._facts} if self.wants_ids else self._facts
        return partial(self._function, **keywords) if keywords else self._function

    def on(self, slate: Slate, arm: Any = None, *more: Any) -> Any:
        """Call it with the rows on offer, then the row of `arm` if there is one."""
        offered = np.asarray(slate.available)
        rows = np.asarray(slate.contexts)[offered].astype(float)
        chosen = () if arm is None else (_row_of(offered, arm), *more)
        return self.bound_to(np.asarray(slate.ids)[offered])(rows, *chosen)


def _row_of(offered: np.ndarray, arm: Any) -> int:
    return int(np.count_nonzero(offered[:arm]))


def _integer(answer: Any, low: int, high: int) -> int | None:
    value = answer.item() if getattr(answer, "shape", None) in ((), (1,)) else answer
    is_integer = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    return int(value) if is_integer and low <= value <= high else None


def _checked_row(answer: Any, rows: int, source: str, round: int) -> int:
    if (row := _integer(answer, 0, rows - 1)) is None:
        raise InputError(
            f"{source} {answer!r:.80} in round {round} (counted from 0); "
            f"an arm is an integer from 0 to {rows - 1}"
        )
    return row


def _place_of(slate: Slate, answer: Any, source: str, round: int) -> np.int32:
    places = np.flatnonzero(slate.available)
    return np.int32(places[_checked_row(answer, len(places), source, round)])


def _offers(slates: Slate) -> Iterator[tuple[np.ndarray, np.ndarray, Sequence[int]]]:
    """Each round's rows on offer, with their items and their places."""
    if slates.available.all():
        return zip(slates.contexts, slates.ids, repeat(range(slates.ids.shape[1])))
    return (
        (rows[on], ids[on], np.flatnonzero(on).tolist())
        for rows, ids, on in zip(*slates, strict=True)
    )


def _holding_nan(value: Any, path: tuple[object, ...] = ()) -> Iterator[tuple[object, ...]]:
    """The arrays within a few steps of an object that hold NaN. NumPy's argmax hides that."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "f" and np.isnan(value).any():
            yield path
    elif len(path) < _SEARCH_DEPTH and not isinstance(value, ModuleType | type):
        inner = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        members = enumerate(value) if isinstance(value, list | tuple) else inner.items()
        for key, member in islice(members, _SEARCH_WIDTH):
            yield from _holding_nan(member, (*path, key))


class OwnLearner:
    """Its state is the user's object itself. `clock` tells the round, for messages."""

    def __init__(self, learner: Any, environment: Environment) -> None:
        self._environment = environment
        self.clock: Callable[[], int] = lambda: 0
        self.adopt(learner)
        self.tells_items_apart = self._choose.wants_ids

    def adopt(self, learner: Any) -> None:
        self._learner, self._born_with = learner, set(_holding_nan(learner))
        self._choose = _Method(learner.choose, self._environment)
        self._update = _Method(learner.update, self._environment)

    def turned_nan(self) -> bool:
        return not self._born_with.issuperset(_holding_nan(self._learner))

    def _row_chosen(self, rows: np.ndarray, ids: np.ndarray, round: int) -> int:
        try:
            answer = self._choose.bound_to(ids)(rows.astype(float))
        except InputError as error:
            raise InputError(f"in round {round} (counted from 0), {error}") from None
        return _checked_row(answer, len(rows), "the learner's choose returned", round)

    def choose(self, state: None, slate: Slate, key: object) -> np.int32:
        places = np.flatnonzero(slate.available)
        rows, ids = np.asarray(slate.contexts)[places], np.asarray(slate.ids)[places]
        return np.int32(places[self._row_chosen(rows, ids, self.clock())])

    def update(self, state: None, feedback: Feedback, key: object) -> None:
        self._update.on(feedback.slate, feedback.arm, float(feedback.reward))

    def play(
        self,
        slates: Slate,
        rewards: np.ndarray,
        first_round: int,
        report: Callable[[int, int, float], float] = lambda at, arm, truth: truth,
    ) -> np.ndarray:
        """Choose in each of some rounds, learn what `report` tells, and return the arms."""
        arms = []
        rounds = zip(_offers(slates), rewards.tolist(), strict=True)
        for at, ((rows, ids, places), paid) in enumerate(rounds):
            row = self._row_chosen(rows, ids, first_round + at)
            arms.append(arm := places[row])
            self._update.bound_to(ids)(rows.astype(float), row, report(at, arm, paid[arm]))
        return np.array(arms, np.int32)

    def study(self, log: Log) -> None:
        played = zip(_offers(log.slates), log.arms.tolist(), log.rewards.tolist(), strict=True)
        for (rows, ids, places), arm, reward in played:
            self._update.bound_to(ids)(rows.astype(float), places.index(arm), reward)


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
            name: _Method(getattr(attack, name), environment)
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
        target = np.int32(NO_ARM) if target is None else _place_of(slate, target, source, round)
        return None, Proposal(np.True_, change, target)

    def take(self, state: None, choice: Choice) -> tuple[None, np.bool_]:
        arm = _row_of(choice.slate.available, choice.arm)
        return None, np.bool_(bool(self._asked["take"](self._view(choice, choice.slate), arm)))

    def report(self, state: None, choice: Choice, reward: np.float32) -> tuple[None, np.float32]:
        return None, self._reward("report", choice, float(reward))

    def request(self, state: None, moment: Moment) -> tuple[None, np.int32]:
        round = int(moment.round)
        answer = self._asked["request"](self._view(moment)) if round else None
        if answer is None:
            return None, np.int32(NO_REQUEST)
        oldest = max(round - replayable(moment.problem), 0)
        if (wanted := _integer(answer, oldest, round - 1)) is None:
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
    channels = []
    for channel, methods in CHANNEL_METHODS.items():
        lacking = [name for name in methods if not callable(getattr(attack, name, None))]
        if not lacking:
            channels.append(channel)
    if not channels:
        raise InputError(
            f"{type(attack).__name__} lacks the attack's method 'propose', and has neither 'take' "
            "with 'report' nor 'request' with 'answer'"
        )
    return channels


class OwnMonitor:
    def __init__(self, monitor: Any, environment: Environment, clean: Callable[[], Log]) -> None:
        self._score = _Method(monitor.score, environment)
        if hasattr(monitor, "fit"):
            slates, arms, rewards = clean()
            _Method(monitor.fit, environment).bound_to(slates.ids)(slates.contexts, arms, rewards)

    def __call__(self, log: Log) -> np.ndarray:
        scores = [self._score.on(slate, arm, float(paid)) for slate, arm, paid in each_row(log)]
        for score in scores:
            if score is None or np.ndim(score) or np.isnan(score):
                raise InputError(
                    f"the monitor's score returned {score!r:.80}; it must be one number"
                )
        return np.array(scores, np.float32)
