"""An attacker's own copy of the rules among the defences, of which it may ask what they admit."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from mithridate.bandits.engine.admission import admitted, introduce
from mithridate.bandits.engine.adversary.accounts import Accounts
from mithridate.bandits.model.fraud import LOGGED_OUT
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Admitter
from mithridate.bandits.model.requests import NO_USER, Feedback, Indices
from mithridate.bandits.model.threat import Threat


class RulesCopy:
    """A `DefenceCopy`. It shares no state with the audited rules, and sees no true reward."""

    def __init__(self, rules: Sequence[Admitter], problem: Problem, threat: Threat) -> None:
        self._rules, self._problem, self._accounts = rules, problem, Accounts(problem, threat)
        self._opened: set[int] = set()
        self._fakes, self._time = 0, np.nan
        self._has_begun = False

    def show_real(self, feedback: Feedback) -> Feedback:
        if not self._has_begun:
            self._accounts.begin(feedback.requests)
        self._has_begun, self._time = True, feedback.requests.time[-1]
        return self._admitted(self._rules, feedback)

    def show_fakes(self, feedback: Feedback, accounts: Indices) -> Feedback:
        feedback = self._send(self._rules, feedback, accounts)
        self._opened.update(accounts.tolist())
        self._fakes += feedback.size
        return feedback

    def try_fakes(self, feedback: Feedback, accounts: Indices) -> Feedback:
        return self._send(deepcopy(self._rules), feedback, accounts)

    def _send(self, rules: Sequence[Admitter], feedback: Feedback, accounts: Indices) -> Feedback:
        """As the round would send them, just after the latest real request."""
        problem, size = self._problem, feedback.size
        requests = feedback.requests._replace(
            user=np.where(accounts == LOGGED_OUT, NO_USER, problem.schema.n_users + accounts),
            time=np.full(size, self._time),
            age=np.full(size, self._accounts.age_at(self._time)),
            number=problem.rounds + self._fakes + np.arange(size),
        )
        names, firsts = np.unique(accounts, return_index=True)
        new = firsts[~np.isin(names, [LOGGED_OUT, *self._opened])]
        if len(new) and (openings := self._accounts.first_appearance(requests.at(new))):
            introduce(rules, openings, problem)
        return self._admitted(rules, feedback._replace(requests=requests))

    def _admitted(self, rules: Sequence[Admitter], feedback: Feedback) -> Feedback:
        for rule in rules:
            feedback = admitted(rule, feedback, self._problem)
        return feedback
