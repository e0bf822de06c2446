"""Passing rows through the rules among the defences, the history's first of all."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from mithridate.bandits.engine.shelf import kept
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.engine.warm_up import history, history_name
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Admitter, Guard
from mithridate.bandits.model.requests import Feedback, Flags, Requests
from mithridate.bandits.model.schema import Rows
from mithridate.bandits.worlds.base import TrafficSlice
from mithridate.core.errors import InputError
from mithridate.rules.rule import Rule

G = TypeVar("G", bound=Guard)


def admitted(rule: Admitter, feedback: Feedback, problem: Problem) -> Feedback:
    if not feedback.kept.any():
        return feedback
    try:
        return feedback.keeping(rule.admit(Rows(problem.schema, feedback)))
    except InputError as error:
        raise InputError(f"for {_named(feedback.requests, problem)}, {error}") from None


def introduce(rules: Sequence[Admitter], request: Requests, problem: Problem) -> None:
    """Tell each rule that the request's account was opened at the request's time."""
    arms = request.available.argmax(axis=1)[:, None]
    visit = Feedback.of(request, arms, np.full(arms.shape, problem.paid_range[0], np.float32))
    for rule in rules:
        rule.introduce(Rows(problem.schema, visit))


def after_history(
    defences: Sequence[G], trial: Trial, problem: Problem, stretch: TrafficSlice | None = None
) -> tuple[Sequence[G], Callable[[], Iterator[Feedback]]]:
    """The defences once their rules have seen the history, and what those admit of it.

    A built-in rule holds all that it has seen, so later runs start from copies. A user's may not.
    """
    rules: list[Admitter] = [one for one in defences if isinstance(one, Admitter)]

    def shown() -> tuple[list[Admitter], list[Flags]]:
        flags = []
        for feedback in history(trial, stretch):
            for rule in rules:
                feedback = admitted(rule, feedback, problem)
            flags.append(feedback.kept)
        return rules, flags

    def past() -> Iterator[Feedback]:
        pieces = zip(history(trial, stretch), flags, strict=True)
        return (one._replace(kept=rows) for one, rows in pieces)

    if not (rules and trial.history):
        return defences, partial(history, trial, stretch)
    if all(isinstance(rule, Rule) for rule in rules):
        name = history_name(trial, stretch), trial.defences, trial.world.items_checksum
        pickled = kept(trial.world, name, lambda: memoryview(pickle.dumps(shown())))
        taught, flags = pickle.loads(pickled)
    else:
        taught, flags = shown()
    return [
        taught[rules.index(one)] if isinstance(one, Admitter) else one for one in defences
    ], past


def _named(requests: Requests, problem: Problem) -> str:
    real = [n for n in requests.number.tolist() if 0 <= n < problem.rounds]
    if not real:
        return "the history" if requests.number[0] < 0 else "a fake request"
    named = f"requests {real[0]} to {real[-1]}" if len(real) > 1 else f"request {real[0]}"
    return f"{named} (counted from 0)"
