"""What the engine adds to a learner in Python: `python -m benchmarks.own_learner [ROUNDS]`."""

import sys
from functools import partial

import numpy as np

from benchmarks.bandits import playing, trial_of
from benchmarks.timing import time_in_turn
from mithridate.jobs.workers import new_process

BUDGET = 200
ATTACKS = ("none", "click-fraud", "early-flip", "random-clicks", "fake-users", "bots")
SETTINGS = {
    "--batch 200 --defence flood": {"batch": 200, "defence": "flood"},
    "--batch 1": {},
}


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
    world = type("Rounds", (), {"read": lambda _: rounds})()
    return len(list(coba.SequentialCB().evaluate(world, InCoba(contexts))))


def against_a_bare_loop(rounds: int) -> str:
    trials = {
        (flags, attack): trial_of(LinUCB, attack, rounds, BUDGET, **settings)
        for flags, settings in SETTINGS.items()
        for attack in ATTACKS
    }
    traffic = next(iter(trials.values())).world.payoffs(0, 0, rounds)
    arrays = traffic.requests.arm_features.astype(float), traffic.rewards.astype(float)
    runs = partial(bare_loop, *arrays), partial(with_coba, *arrays), *map(playing, trials.values())
    bare, coba, *ours = (1e6 * seconds / rounds for seconds, _ in time_in_turn(*runs))
    shares = dict(zip(trials, bare / np.array(ours), strict=True))
    lines = [
        f"  {flags}: " + ", ".join(f"{attack} {shares[flags, attack]:.2f}" for attack in ATTACKS)
        for flags in SETTINGS
    ]
    alone = f"NumPy LinUCB, {rounds:,} rounds: {bare:.0f} µs a round alone. Shares of that speed:"
    return "\n".join([alone, f"  coba, with no attack: {bare / coba:.2f}", *lines])


def main(*lengths: int) -> None:
    with new_process() as worker:
        for rounds in lengths or (5_000, 50_000):
            print(worker.submit(against_a_bare_loop, rounds).result(), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
