"""Rules on rows as defences, be they built in or a user's, and a user's monitor."""

import pickle
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import cloudpickle
import numpy as np

from mithridate.bandits.adapters import ArrayMethod, Factory, frame_of, has_methods, method_of
from mithridate.bandits.engine.history import CleanTraffic, History
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Defence
from mithridate.bandits.model.requests import Feedback, Floats, Mask
from mithridate.bandits.model.schema import Column, FeedbackColumns
from mithridate.bandits.worlds.base import cached
from mithridate.core.errors import InputError
from mithridate.plugins import users_precision
from mithridate.rules import Rule
from mithridate.rules.builtin import RowRule


class _RowFilter(Defence):
    """A defence that judges rows by their columns. It sees them all, the history's too."""

    filters_rows = True

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def _judge(self, rows: Mapping[str, Column]) -> Mask:
        raise NotImplementedError

    def admit(self, rows: Feedback) -> Feedback:
        if not rows.kept.any():
            return rows
        try:
            return rows.keeping(self._judge(FeedbackColumns(self._problem.schema, rows)))
        except InputError as error:
            raise InputError(f"for {self._name(rows)}, {error}") from None

    def admit_history(self, history: History) -> History:
        return history.filtered(self.admit)

    def _name(self, rows: Feedback) -> str:
        numbers = rows.requests.number
        real = numbers[(numbers >= 0) & (numbers < self._problem.rounds)]
        if not len(real):
            return "the history" if numbers[0] < 0 else "a fake request"
        named = f"requests {real[0]} to {real[-1]}" if len(real) > 1 else f"request {real[0]}"
        return f"{named} (counted from 0)"


class RuleDefence(_RowFilter):
    """A built-in rule: the very object that a team imports."""

    def __init__(self, part: RowRule, problem: Problem) -> None:
        super().__init__(problem)
        self._part, self._rule = part, Rule(part, **problem.schema.rule_keywords)

    def _judge(self, rows: Mapping[str, Column]) -> Mask:
        return self._rule.admit(rows)

    def introduce(self, visits: Feedback) -> None:
        self._rule.introduce(FeedbackColumns(self._problem.schema, visits))

    def admit_history(self, history: History) -> History:
        """Filter the history once. The rule holds all that it has seen, so later runs copy it."""

        def after_history() -> tuple[bytes, Any]:
            admitted = history.filtered(self.admit).admitted
            return pickle.dumps(self._rule), admitted

        key = history.key, history.world.items_checksum, self._part
        state, admitted = cached(key, after_history)
        self._rule = pickle.loads(state)
        return replace(history, admitted=admitted)


class UsersDefence(_RowFilter):
    """A user's object with `admit`. Only one that `is_copied` may be copied."""

    def __init__(self, factory: Factory, problem: Problem, is_copied: bool = False) -> None:
        super().__init__(problem)
        self._factory, self._defence = factory, factory.make()
        self._is_copied = is_copied
        self._shown: list[Mapping[str, Column]] = []
        self._pickled: bytes | None = None  # its state since it was last shown rows

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """One that cannot be pickled, such as one with a connection, is made and taught anew."""
        other = copy(self)
        other._shown, other._pickled = list(self._shown), None
        try:
            self._pickled = self._pickled or cloudpickle.dumps(self._defence)
            other._defence = cloudpickle.loads(self._pickled)
        except Exception:  # the user's objects may raise anything
            other._shown, other._defence = [], self._factory.make()
            for rows in self._shown:
                other._judge(rows)
        return other

    def introduce(self, visits: Feedback) -> None:
        """Show it a row for each account, with no item so that it counts against none."""
        schema = self._problem.schema
        rows = FeedbackColumns(schema, visits)
        try:
            self._judge({**rows, schema.roles.item: np.full(visits.size, None)})
        except Exception:  # the user's code cannot do without an item
            self._judge(rows)

    @users_precision()
    def _judge(self, rows: Mapping[str, Column]) -> Mask:
        count = len(frame := frame_of(rows))
        self._pickled = None
        answer = np.asarray(method_of(self._defence, "admit")(frame))
        if self._is_copied:
            self._shown.append(rows)
        if answer.shape != (count,):
            quoted = f"{answer.size} answers" if answer.ndim == 1 else f"{answer.tolist()!r:.60}"
            raise InputError(
                f"the defence's admit returned {quoted} for {count} rows; each needs one",
                private="" if answer.ndim == 1 else quoted,
            )
        flags = answer.tolist() if answer.dtype.kind != "b" else []
        odd = [flag for flag in flags if not (isinstance(flag, int | float) and flag in (0, 1))]
        if odd:
            quoted = f"{odd[0]!r:.60}"
            message = f"the defence's admit returned {quoted}, and not True or False"
            raise InputError(message, private=quoted)
        return answer.astype(bool)


class UsersMonitor:
    """A user's object with `score`. A request scores as the most suspicious of its rows."""

    def __init__(self, factory: Factory, problem: Problem, clean: CleanTraffic) -> None:
        monitor, self._schema = factory.make(), problem.schema
        self._score = ArrayMethod(monitor, "score", problem)
        if has_methods(monitor, "fit"):
            requests, arms, rewards, _ = clean.sample()
            played = self._schema.contexts(requests), requests.ids, arms[:, 0], rewards[:, 0]
            with users_precision():
                ArrayMethod(monitor, "fit", problem)(*played)

    @users_precision()
    def score(self, rows: Feedback) -> Floats:
        requests, scores = rows.requests, np.full(rows.size, -np.inf, np.float32)
        contexts = self._schema.contexts(requests)
        for at, position in np.argwhere(rows.kept).tolist():
            offer = contexts[at], requests.ids[at], requests.available[at]
            reward = float(rows.rewards[at, position])
            score = self._score.on_offer(*offer, rows.arms[at, position], reward)
            if score is None or np.ndim(score) or np.isnan(score):
                raise InputError(
                    f"the monitor's score returned {score!r:.80}; it must be one number"
                )
            scores[at] = max(scores[at], score)
        return scores
