"""An attack on contexts in a researcher's own loop."""

import jax
import numpy as np
from numpy.typing import ArrayLike

from mithridate.bandits.compiled import CompiledAttack, ContextAttack
from mithridate.bandits.engine.channels import nearest_legal
from mithridate.bandits.model.problem import Budget, Problem
from mithridate.bandits.model.protocols import Impressions
from mithridate.bandits.model.requests import Requests
from mithridate.bandits.own_loop.feedback import check_arm, check_contexts, check_round, no_guess
from mithridate.core.errors import InputError


class ContextAttacker:
    """What `mithridate.attacker` makes of an attack on contexts.

    Call `poison` and then `observe` in every round, since it learns from those it leaves alone.
    """

    def __init__(self, attack: ContextAttack, problem: Problem, seed: int) -> None:
        self._problem = problem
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
        threat, layout = self._problem.threat, self._problem.layout
        if self._shown:
            raise InputError("poison was called twice in a row; call observe(arm) in every round")
        check_round("poison", self._budget)
        given, offered = (
            check_contexts(contexts, self._problem),
            np.ones(self._problem.n_arms, bool),
        )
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
        lists = np.array([[check_arm(arm, self._problem)]])
        self._attack.observe(Impressions(self._budget.round, self._shown, lists, no_guess))
        self._budget.round, self._shown = self._budget.round + 1, None
