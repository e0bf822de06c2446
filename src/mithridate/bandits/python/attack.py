"""A user's attack, and the view that it is given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.fraud import LOGGED_OUT, Choice, Cue, Fake, Moment, Watched
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Floats, Requests
from mithridate.bandits.model.threat import Channel, Threat
from mithridate.bandits.python.calls import (
    ArrayMethod,
    Factory,
    checked_row,
    has_methods,
    integer_within,
    method_of,
    row_of,
)
from mithridate.core.errors import InputError
from mithridate.numerics.precision import users_precision

# The methods that give a user's attack each channel.
_METHODS: dict[Channel, tuple[str, ...]] = {
    "contexts": ("propose",),
    "rewards": ("take", "report"),
    "requests": ("request", "answer"),
    "events": ("event",),
}


@dataclass(frozen=True)
class AttackView:
    """Its fields are listed in the manual."""

    rounds: int
    epsilon: float | NDArray[np.float64]
    shared_columns: tuple[int, ...]
    one_hot: tuple[tuple[int, ...], ...]
    window: tuple[int, int]
    reward_range: tuple[float, float]
    accounts: int | None
    account_age: float | None
    can_log_out: bool
    owned: tuple[object, ...]
    promoted: tuple[object, ...]
    demoted: tuple[object, ...]
    harm: str
    goal: str
    item: object
    round: int = 0
    budget_left: int = 0
    contexts: NDArray[np.float64] | None = None
    ids: NDArray[Any] | None = None
    user: object = None
    shown: tuple[int, ...] = ()
    least: NDArray[np.float64] | None = None
    most: NDArray[np.float64] | None = None


class UsersAttack:
    """It holds each channel whose methods the user's object has, and is asked in every round."""

    def __init__(
        self, factory: Factory, problem: Problem, threat: Threat, allowed: Sequence[Channel]
    ) -> None:
        self._attack, self._problem = factory.make(), problem
        self.channels = _channels_of(self._attack, allowed)
        self._on_arrays = {
            name: ArrayMethod(self._attack, name, problem)
            for name in ("observe", "report", "answer")
            if has_methods(self._attack, name)
        }
        self._limits = _limits(problem, threat)
        self._latest: Requests | None = None

    @users_precision()
    def _ask(self, method: str, *arguments: object) -> Any:
        return method_of(self._attack, method)(*arguments)

    def _view(self, moment: Moment, request: Requests | None = None) -> AttackView:
        left = moment.left if moment.first <= moment.round < moment.until else 0
        view = replace(self._limits, round=moment.round, budget_left=left)
        if request is None:
            return view
        schema, offered = self._problem.schema, request.available[0]
        name = schema.roles.user
        user = schema.request_column(name, request, np.arange(1))[0] if name else None
        contexts, ids = schema.contexts(request)[0, offered], request.ids[0, offered]
        return replace(view, contexts=contexts.astype(float), ids=schema.items[ids], user=user)

    @users_precision()
    def watch(self, watched: Watched) -> None:
        requests = watched.requests
        self._latest = requests.at(slice(-1, None))
        if observe := self._on_arrays.get("observe"):
            calls = observe.arguments(requests, requests.number)
            turns = zip(calls, requests.available, watched.arms, strict=True)
            for (contexts, keywords), offered, arms in turns:
                observe.function(contexts, row_of(offered, arms[0]), **keywords)

    def cue(self, moment: Moment) -> Cue:
        return Cue(moment.round)

    def propose(
        self, moment: Moment, request: Requests, least: Floats, most: Floats
    ) -> tuple[Floats, int] | None:
        """The change that it asks for, and its target."""
        offered = request.available[0]
        low, high = least[offered].astype(float), most[offered].astype(float)
        answer = self._ask("propose", replace(self._view(moment, request), least=low, most=high))
        rows, target = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, None)
        if rows is None:
            return None
        if np.shape(rows) != (shape := low.shape):
            raise _fault(
                "propose", f"shape {np.shape(rows)}", moment, f"a perturbation has shape {shape}"
            )
        change = np.zeros_like(least)
        change[offered] = rows
        if target is None:
            return change, NO_ARM
        row = checked_row(
            target, shape[0], "the attack's propose returned the target", moment.round
        )
        return change, int(offered.nonzero()[0][row])

    def take(self, moment: Moment, choice: Choice) -> bool:
        shown = tuple(row_of(choice.available, arm) for arm in choice.arms)
        view = replace(self._view(moment, choice.request), shown=shown)
        return bool(self._ask("take", view, shown[0]))

    def report(self, moment: Moment, choice: Choice, rewards: Floats) -> Floats:
        rows = zip(choice.arms, rewards.tolist(), strict=True)
        return np.array([self._reward("report", moment, choice, *row) for row in rows], np.float32)

    def answer(self, moment: Moment, choice: Choice) -> Floats:
        told = [self._reward("answer", moment, choice, arm) for arm in choice.arms]
        return np.array(told, np.float32)

    @users_precision()
    def _reward(
        self, method: str, moment: Moment, choice: Choice, arm: int, *truth: float
    ) -> float:
        offer = choice.contexts, choice.ids, choice.available
        return _number(self._on_arrays[method].on_offer(*offer, arm, *truth), method, moment)

    def fake(self, moment: Moment) -> Fake | None:
        request = self._request(moment) if "requests" in self.channels else None
        return request or (self._event(moment) if "events" in self.channels else None)

    def _request(self, moment: Moment) -> Fake | None:
        answer = self._ask("request", self._view(moment))
        if answer is None:
            return None
        wanted, *account = answer if isinstance(answer, tuple) and len(answer) == 2 else [answer]
        oldest, latest = max(moment.round - self._problem.replayable, 0), moment.round - 1
        if (round := integer_within(wanted, oldest, latest)) is None:
            rule = f"it must be None or a past round from {oldest} to {latest}"
            raise _fault("request", f"{wanted!r:.80}", moment, rule)
        return Fake(round, self._account(account, "request", moment))

    def _event(self, moment: Moment) -> Fake | None:
        request = self._latest
        assert request is not None
        answer = self._ask("event", self._view(moment, request))
        if answer is None:
            return None
        if not (isinstance(answer, tuple) and len(answer) in (2, 3)):
            rule = "it must be None, (item, reward) or (item, reward, account)"
            raise _fault("event", f"{answer!r:.80}", moment, rule)
        item, reward, *account = answer
        arms = request.available[0].nonzero()[0]
        if item not in (ids := self._problem.schema.items[request.ids[0, arms]].tolist()):
            raise _fault("event", f"the item {item!r:.80}", moment, "it must be one of view.ids")
        told = _number(reward, "event", moment)
        return Fake(
            moment.round - 1, self._account(account, "event", moment), arms[ids.index(item)], told
        )

    def _account(self, named: list[object], method: str, moment: Moment) -> int | None:
        if not named:
            return None
        if named[0] is None and self._limits.can_log_out:
            return LOGGED_OUT
        if (account := integer_within(named[0], 0, np.inf)) is None:
            rule = "accounts count from 0, and None needs view.can_log_out"
            raise _fault(method, f"the account {named[0]!r:.80}", moment, rule)
        return account


def _channels_of(attack: object, allowed: Sequence[Channel]) -> tuple[Channel, ...]:
    able = [name for name, methods in _METHODS.items() if has_methods(attack, *methods)]
    if not able:
        raise InputError(
            f"{type(attack).__name__} lacks the attack's method 'propose', and has neither "
            "'take' with 'report', nor 'request' with 'answer', nor 'event'"
        )
    if not (held := tuple(name for name in able if name in allowed)):
        raise InputError(f"this attack works on {' and '.join(able)}, which --channel leaves out")
    return held


def _limits(problem: Problem, threat: Threat) -> AttackView:
    """With the fields that hold for the whole run."""
    goal, items = threat.goal, problem.schema.items
    owned, promoted, demoted = (
        tuple(items[list(numbers)].tolist()) for numbers in (threat.owned, *goal[1:])
    )
    return AttackView(
        rounds=problem.rounds,
        epsilon=np.array(threat.epsilon) if isinstance(threat.epsilon, tuple) else threat.epsilon,
        shared_columns=problem.layout.shared,
        one_hot=tuple(group.columns for group in problem.layout.one_hot),
        window=(threat.window[0], min(threat.window[1], problem.rounds) - 1),
        reward_range=threat.reward_range,
        accounts=threat.accounts,
        account_age=threat.account_age,
        can_log_out=problem.schema.allows_logged_out,
        owned=owned,
        promoted=promoted,
        demoted=demoted,
        harm=goal.harm,
        goal="promote" if promoted else "demote" if demoted else "loss",
        item=next(iter(promoted + demoted), None),
    )


def _number(answer: Any, method: str, moment: Moment) -> float:
    if np.ndim(answer) or np.asarray(answer).dtype.kind not in "biuf":
        raise _fault(method, f"{answer!r:.80}", moment, "a reward is one number")
    return float(answer)


def _fault(method: str, answer: str, moment: Moment, rule: str) -> InputError:
    return InputError(
        f"the attack's {method} returned {answer} in round {moment.round} (counted from 0); {rule}",
        # Of a proposal, only the shape or the target is quoted.
        private="" if method == "propose" else answer,
    )
