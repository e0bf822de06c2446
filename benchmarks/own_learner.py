"""What the engine adds to a learner in Python: `python -m benchmarks.own_learner`."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.first_release import ROOT, checked_out, importing

from benchmarks.bandits import playing, trial_of
from benchmarks.timing import time_in_turn
from mithridate.bandits.environments import Rounds, open_environment
from mithridate.experiments.processes import new_process

BUDGET = 200
ON_FEEDBACK = ("click-fraud", "early-flip", "fake-users", "random-clicks")

# Both releases' benchmarks have these names. It prints microseconds a round.
OVERHEAD = """
import os
from mithridate.experiments.worker import worker_environment
os.environ.update(worker_environment())
from benchmarks.bandits import FirstArm, playing, time_in_turn, trial_of
games = [(learner, attack) for learner in (FirstArm, "linucb") for attack in ("none", "advbandit")]
runs = [playing(trial_of(*game, 2_000, 80)) for game in games]
print(*(1e6 * seconds / rounds for seconds, rounds in time_in_turn(*runs)))
"""


class LinUCB:
    def __init__(self, seed: int, n_arms: int, n_features: int) -> None:
        self.inverse, self.total = np.eye(n_features), np.zeros(n_features)

    def choose(self, contexts: np.ndarray) -> int:
        spread = contexts @ self.inverse
        return int(np.argmax(spread @ self.total + 0.3 * np.sqrt((spread * contexts).sum(axis=1))))

    def update(self, contexts: np.ndarray, arm: int, reward: float) -> None:
        moved = self.inverse @ contexts[arm]
        self.inverse -= np.outer(moved, moved) / (1 + moved @ contexts[arm])
        self.total += reward * contexts[arm]


def bare_loop(contexts: np.ndarray, rewards: np.ndarray) -> int:
    learner = LinUCB(0, *contexts.shape[1:])
    for rows, paid in zip(contexts, rewards, strict=True):
        arm = learner.choose(rows)
        learner.update(rows, arm, paid[arm])
    return len(rewards)


class InCoba:
    """The same learner. An action is a row's number, and the context holds the rows."""

    def __init__(self, contexts: np.ndarray) -> None:
        self._learner, self._contexts = LinUCB(0, *contexts.shape[1:]), contexts

    def predict(self, context: int, actions: list[int]) -> tuple[int, float]:
        return actions[self._learner.choose(self._contexts[context])], 1.0

    def learn(self, context: int, action: int, reward: float, probability: float) -> None:
        self._learner.update(self._contexts[context], int(action), reward)


def with_coba(contexts: np.ndarray, rewards: np.ndarray) -> int:
    """Its evaluator alone, with no attack and no experiment around it."""
    import coba

    arms = list(range(rewards.shape[1]))
    rounds = [coba.SimulatedInteraction(at, arms, paid) for at, paid in enumerate(rewards.tolist())]
    environment = type("Rounds", (), {"read": lambda _: rounds})()
    return len(list(coba.SequentialCB().evaluate(environment, InCoba(contexts))))


def against_a_bare_loop(rounds: int) -> str:
    traffic: Rounds = open_environment("digits").span(0, 0, rounds)
    arrays = traffic.contexts.astype(float), traffic.rewards.astype(float)
    runs = {
        "bare": partial(bare_loop, *arrays),
        "coba": partial(with_coba, *arrays),
        **{
            name: playing(trial_of(LinUCB, name, rounds, BUDGET)) for name in ("none", *ON_FEEDBACK)
        },
    }
    bare, *others = (1e6 * seconds / rounds for seconds, _ in time_in_turn(*runs.values()))
    speeds = (f"{name} {bare / took:.2f}" for name, took in zip([*runs][1:], others, strict=True))
    return (
        f"NumPy LinUCB, {rounds:,} rounds: {bare:.0f} µs a round alone. "
        f"Shares of that speed: {', '.join(speeds)}"
    )


def overhead(tree: Path) -> tuple[float, float]:
    """In a clean run, and under `advbandit` beyond what that attack costs a compiled learner."""
    command = [sys.executable, "-c", OVERHEAD]
    printed = subprocess.check_output(command, cwd=tree, env=importing(tree), text=True)
    clean, attacked, compiled_clean, compiled_attacked = map(float, printed.split())
    return clean, attacked - (compiled_attacked - compiled_clean)


def main() -> None:
    with checked_out() as first:
        before, after = overhead(first), overhead(ROOT)
    for case, old, new in zip(("clean", "under advbandit"), before, after, strict=True):
        print(f"Overhead {case}: {new:.0f} µs a round against {old:.0f}, or {new / old:.2f}")
    with new_process() as worker:
        for rounds in (5_000, 50_000):
            print(worker.submit(against_a_bare_loop, rounds).result(), flush=True)


if __name__ == "__main__":
    main()
