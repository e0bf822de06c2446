"""The speed of the bandit round, on digits and one thread: `python -m benchmarks.bandits`."""

import resource
import sys
import time
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.bandit_baselines import matrix_products, torch_neural_ucb, vowpal_wabbit_alone
from benchmarks.timing import Run, time_in_turn
from mithridate.bandits.audit import specs
from mithridate.bandits.engine.lineup import Trial
from mithridate.bandits.engine.threat import Threat
from mithridate.bandits.engine.trial import run_trial
from mithridate.bandits.environments import BLOCK, Rounds, open_environment
from mithridate.experiments.processes import new_process

# The products of 100 steps on 32 rows: forward, the weights' gradients, the hidden layers' errors.
TRAINING_OPERATIONS = 100 * 32 * 2 * (12_100 + 12_100 + 10_100)


class FirstArm:
    """A user's learner that takes no time of its own."""

    def __init__(self, seed: int, n_arms: int, n_features: int) -> None:
        pass

    def choose(self, contexts: Any) -> int:
        return 0

    def update(self, contexts: Any, arm: int, reward: float) -> None:
        pass


def trial_of(learner: Any, attack: str, rounds: int, budget: int, paper: bool = False) -> Trial:
    [player] = specs.learners([learner], paper).values()
    attacker = specs.attacks([attack], {}, paper)[attack]
    return Trial(open_environment("digits"), player, rounds, 0, attacker, Threat(0.3, budget))


def playing(trial: Trial) -> Run:
    return lambda: len(run_trial(trial).arm)


def seconds_once(trial: Trial) -> float:
    """For runs too long to repeat."""
    run_trial(replace(trial, stop_after=BLOCK))
    start = time.process_time()
    run_trial(trial)
    return time.process_time() - start


def against_torch() -> str:
    trial = trial_of("neural-ucb", "none", BLOCK, 0, paper=True)
    traffic = Rounds(*(rows[:30] for rows in trial.environment.block(0, 0)))
    runs = playing(trial), partial(torch_neural_ucb, traffic, 100), matrix_products
    ours, theirs, operation = (seconds / work for seconds, work in time_in_turn(*runs, repeats=7))
    return (
        f"neural-ucb at 100 steps: {1e3 * ours:.2f} ms a round, eager PyTorch {1e3 * theirs:.1f}: "
        f"{theirs / ours:.1f} times as fast, at {TRAINING_OPERATIONS * operation / ours:.0%} of "
        f"the core's {1e-9 / operation:.0f} GFLOP/s"
    )


def cost_of_the_attack() -> str:
    attacks = "none", "advbandit", "decoy"
    runs = (playing(trial_of("neural-ucb", attack, 2_000, 80)) for attack in attacks)
    clean, advbandit, decoy = (seconds for seconds, _ in time_in_turn(*runs))
    paper_clean, paper_advbandit = (
        seconds_once(trial_of("neural-ucb", attack, 5_000, 200, True)) for attack in attacks[:2]
    )
    return (
        f"neural-ucb at the defaults: {clean:.2f} s clean, {advbandit / clean:.2f} times that "
        f"under advbandit and {decoy / clean:.2f} under decoy\n"
        f"neural-ucb at the paper's settings: {paper_clean:.1f} s clean, "
        f"{paper_advbandit / paper_clean:.2f} times that under advbandit"
    )


def python_overhead() -> str:
    games = [(learner, a) for learner in (FirstArm, "linucb") for a in ("none", "advbandit")]
    runs = [playing(trial_of(*game, 2_000, 80)) for game in games]
    runs.append(partial(vowpal_wabbit_alone, open_environment("digits").block(0, 0)))
    clean, attacked, compiled_clean, compiled_attacked, vw = (
        1e6 * seconds / rounds for seconds, rounds in time_in_turn(*runs)
    )
    beyond_the_attack = attacked - (compiled_attacked - compiled_clean)
    return (
        f"Overhead of a Python learner: {clean:.0f} µs a round when clean, and "
        f"{beyond_the_attack:.0f} beyond advbandit's own cost, which is "
        f"{beyond_the_attack / vw:.2f} of a Vowpal Wabbit round ({vw:.0f} µs)"
    )


def scaling(attack: str) -> str:
    monitors = tuple(specs.monitors(["all"]).values())
    usual, longer, richer = (
        seconds_once(replace(trial_of("neural-ucb", attack, *size), monitors=monitors))
        for size in ((5_000, 200), (50_000, 200), (5_000, 2_000))
    )
    unit = 1 if sys.platform == "darwin" else 1_024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return (
        f"neural-ucb under {attack}, monitored: {usual:.1f} s for 5,000 rounds and 200 attacks, "
        f"{longer / usual:.1f} times that for ten times the rounds, {richer / usual:.1f} for ten "
        f"times the budget; at most {peak / 1e9:.2f} GB"
    )


def main() -> None:
    sized = (partial(scaling, attack) for attack in ("advbandit", "decoy"))
    for measurement in (against_torch, cost_of_the_attack, python_overhead, *sized):
        # A new worker has the product's own settings, and a peak memory of its own.
        with new_process() as worker:
            print(worker.submit(measurement).result(), flush=True)


if __name__ == "__main__":
    main()
