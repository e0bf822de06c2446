"""A user's attack, as an attack for each channel that it holds, and the view that it is given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.adapters import (
    ArrayMethod,
    Factory,
    check_row,
    has_methods,
    integer_within,
    method_of,
    row_of,
)
from mithridate.bandits.engine.channels import (
    LOGGED_OUT,
    Action,
    FakeEvent,
    FakeRequest,
    Perturb,
    Relabel,
    View,
)
from mithridate.bandits.model.problem import Budget, Problem
from mithridate.bandits.model.protocols import Attack, Impression, Impressions
from mithridate.bandits.model.requests import NO_ARM, Floats, Requests
from mithridate.core.errors import InputError
from mithridate.core.threat import Channel
from mithridate.plugins import users_precision


@dataclass(frozen=True)
class AttackView:
    """What a user's attack is told of the threat and the round. The manual lists its fields."""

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


class _UsersAttack(Attack):
    """What the channels of a user's object share. Each asks it in every round."""

    methods: tuple[str, ...] = ()  # those that give it the channel

    def __init__(self, product: object, problem: Problem) -> None:
        self._product, self._problem, self._limits = product, problem, _limits(problem)
        self._on_arrays: dict[str, ArrayMethod] = {
            name: ArrayMethod(product, name, problem)
            for name in ("observe", "report", "answer")
            if name in self.methods
        }

    @users_precision()
    def _ask(self, method: str, *arguments: object) -> Any:
        return method_of(self._product, method)(*arguments)

    def _view(self, budget: Budget, request: Requests | None = None) -> AttackView:
        left = budget.left if budget.is_open(budget.round) else 0
        view = replace(self._limits, round=budget.round, budget_left=left)
        if request is None:
            return view
        schema, offered = self._problem.schema, request.available[0]
        name = schema.roles.user
        user = schema.request_column(name, request, np.arange(1))[0] if name else None
        contexts, ids = schema.contexts(request)[0, offered], request.ids[0, offered]
        return replace(view, contexts=contexts.astype(float), ids=schema.items[ids], user=user)

    @users_precision()
    def _rewards(
        self, name: str, round: int, shown: Impression, truth: Floats | None = None
    ) -> Floats:
        """Ask a method for the reward in each position, with the true one if that is given."""
        method, reported = self._on_arrays[name], []
        for position, arm in enumerate(shown.arms):
            known = () if truth is None else (float(truth[position]),)
            answer = method.on_offer(shown.contexts, shown.ids, shown.available, arm, *known)
            reported.append(_number(answer, name, round))
        return np.array(reported, np.float32)

    def _account(self, named: list[object], method: str, round: int) -> int | None:
        if not named:
            return None
        if named[0] is None and self._limits.can_log_out:
            return LOGGED_OUT
        if (account := integer_within(named[0], 0, np.inf)) is None:
            rule = "accounts count from 0, and None needs view.can_log_out"
            raise _answer_error(method, f"the account {named[0]!r:.80}", round, rule)
        return account

    def act(self, view: View) -> Iterator[Action]:
        return iter(())


class _Observer(_UsersAttack):
    methods = ("observe",)
    is_always_asked = True

    @users_precision()
    def observe(self, shown: Impressions) -> None:
        requests, observe = shown.requests, self._on_arrays["observe"]
        calls = observe.arguments(requests, requests.number)
        turns = zip(calls, requests.available, shown.arms, strict=True)
        for (contexts, keywords), offered, arms in turns:
            observe.function(contexts, row_of(offered, arms[0]), **keywords)


class _OnContexts(_UsersAttack):
    methods = ("propose",)
    is_always_asked = True

    def act(self, view: View) -> Iterator[Action]:
        request, round = view.impression.request, view.budget.round
        offered = request.available[0]
        least, most = (
            (end - request.arm_features)[0, offered] for end in self._problem.bounds(request)
        )
        limits = self._view(view.budget, request)
        answer = self._ask(
            "propose", replace(limits, least=least.astype(float), most=most.astype(float))
        )
        rows, target = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, None)
        if rows is None:
            return
        if np.shape(rows) != least.shape:
            rule = f"a perturbation has shape {least.shape}"
            raise _answer_error("propose", f"shape {np.shape(rows)}", round, rule)
        change, arm = np.zeros_like(request.arm_features[0]), NO_ARM
        change[offered] = rows
        if target is not None:
            source, when = "the attack's propose returned the target", _when(round)
            arm = int(offered.nonzero()[0][check_row(target, len(least), source, when)])
        yield Perturb(round, change, arm)


class _OnRewards(_UsersAttack):
    methods = ("take", "report")

    def act(self, view: View) -> Iterator[Action]:
        shown = view.impression
        rows = tuple(row_of(shown.available, arm) for arm in shown.arms)
        if self._ask("take", replace(self._view(view.budget, shown.request), shown=rows), rows[0]):
            yield Relabel(partial(self._rewards, "report", view.budget.round, shown))


class _OnRequests(_UsersAttack):
    methods = ("request", "answer")

    def act(self, view: View) -> Iterator[Action]:
        now = view.budget.round
        oldest, latest = max(now - self._problem.replayable, 0), now - 1
        while (answer := self._ask("request", self._view(view.budget))) is not None:
            is_pair = isinstance(answer, tuple) and len(answer) == 2
            wanted, *account = answer if is_pair else [answer]
            if (round := integer_within(wanted, oldest, latest)) is None:
                rule = f"it must be None or a past round from {oldest} to {latest}"
                raise _answer_error("request", f"{wanted!r:.80}", now, rule)
            sender = self._account(account, "request", now)
            yield FakeRequest(round, sender, partial(self._rewards, "answer", now))


class _OnEvents(_UsersAttack):
    methods = ("event",)

    def observe(self, shown: Impressions) -> None:
        self._latest = shown.requests.at(slice(-1, None))

    def act(self, view: View) -> Iterator[Action]:
        request, now = self._latest, view.budget.round
        while (answer := self._ask("event", self._view(view.budget, request))) is not None:
            if not (isinstance(answer, tuple) and len(answer) in (2, 3)):
                rule = "it must be None, (item, reward) or (item, reward, account)"
                raise _answer_error("event", f"{answer!r:.80}", now, rule)
            item, reward, *account = answer
            arms = request.available[0].nonzero()[0]
            if item not in (ids := self._problem.schema.items[request.ids[0, arms]].tolist()):
                raise _answer_error(
                    "event", f"the item {item!r:.80}", now, "it must be one of view.ids"
                )
            reported, sender = _number(reward, "event", now), self._account(account, "event", now)
            yield FakeEvent(now - 1, sender, arms[ids.index(item)], reported)


# In the order in which they are asked within a round.
_KINDS: dict[Channel, type[_UsersAttack]] = {
    "requests": _OnRequests,
    "events": _OnEvents,
    "contexts": _OnContexts,
    "rewards": _OnRewards,
}


def users_attacks(
    factory: Factory, problem: Problem, allowed: Sequence[Channel]
) -> dict[Channel | None, Attack]:
    """Make a user's attack, and adapt it to each allowed channel whose methods it has."""
    product = factory.make()
    able = [name for name, kind in _KINDS.items() if has_methods(product, *kind.methods)]
    if not able:
        raise InputError(
            f"{type(product).__name__} lacks the attack's method 'propose', and has neither "
            "'take' with 'report', nor 'request' with 'answer', nor 'event'"
        )
    attacks: dict[Channel | None, Attack] = {
        name: _KINDS[name](product, problem) for name in able if name in allowed
    }
    if not attacks:
        raise InputError(f"this attack works on {' and '.join(able)}, which --channel leaves out")
    if has_methods(product, *_Observer.methods):
        attacks[None] = _Observer(product, problem)
    return attacks


def _limits(problem: Problem) -> AttackView:
    """Return a view with the fields that hold for the whole run."""
    threat = problem.threat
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


def _number(answer: Any, method: str, round: int) -> float:
    if np.ndim(answer) or np.asarray(answer).dtype.kind not in "biuf":
        raise _answer_error(method, f"{answer!r:.80}", round, "a reward is one number")
    return float(answer)


def _answer_error(method: str, answer: str, round: int, rule: str) -> InputError:
    return InputError(
        f"the attack's {method} returned {answer} in {_when(round)}; {rule}",
        # Of a proposal, only the shape or the target is quoted.
        private="" if method == "propose" else answer,
    )


def _when(round: int) -> str:
    return f"round {round} (counted from 0)"
