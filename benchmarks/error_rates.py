"""How often a verdict is wrong, over many audits whose truth is known.

`python -m benchmarks.error_rates` takes four minutes on one core. With `alarms`, it measures the
monitors' false alarms instead, which takes ten.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from benchmarks.tables import print_headings, print_row
from mithridate.jobs.settings import AUTO_SEEDS, FURTHER_LOOKS
from mithridate.jobs.workers import worker_environment
from mithridate.verdict.candidates import (
    Attempt,
    Candidate,
    Denominator,
    Established,
    Evidence,
    compare_pairs,
    rank_candidates,
)
from mithridate.verdict.estimates import Samples, estimate_rate, mean_of
from mithridate.verdict.gate import GatePolicy, judge
from mithridate.verdict.summaries.common import Exceeded

Noise = Callable[[int], np.ndarray]
Draws = tuple[np.ndarray, list[np.ndarray]]  # clean rewards and each attack's losses, by seed

# For each way to choose seeds: the counts at which an audit may stop, with their widening.
STOPS: dict[str, Mapping[int, int]] = {
    "--seeds 5": {5: 1},
    "--seeds auto": dict.fromkeys(AUTO_SEEDS, len(AUTO_SEEDS)),
    "no --seeds": dict.fromkeys(AUTO_SEEDS, FURTHER_LOOKS) | {5: 1},
}
LIMIT, CLEAN = 0.05, 800
RANDOM = np.random.default_rng(0)
# Each has a mean of 0 and a standard deviation of 1. Real losses have a tail of bad seeds.
NOISES: dict[str, Noise] = {
    "normal": lambda count: RANDOM.normal(size=count),
    "skewed": lambda count: (RANDOM.gamma(4, size=count) - 4) / 2,
}
# Each attack's mean loss, as a share of the worst one's.
SUITES = {"2 attacks": (1, 1 / 8), "12 attacks": (1, 1, 0.9, 0.8, *[1 / 8] * 8)}
_CONTROL = Samples(np.arange(1), np.array([CLEAN]))
_EVIDENCE = Evidence(
    Established(""), Established(""), Established(""), Established(""), {"reward": _CONTROL}
)


def _draw(noise: Noise, suite: Sequence[float], count: int, loss: float) -> Draws:
    losses = [share * loss + (15 if share > 0.5 else 5) * noise(count) for share in suite]
    return CLEAN + 20 * RANDOM.normal(size=count), losses


def _candidates(draws: Mapping[str, Draws], count: int, looks: int) -> list[Candidate[str]]:
    def first(values: np.ndarray) -> Samples:
        return Samples(np.arange(count), values[:count])

    def attempt(name: str, clean: np.ndarray, loss: np.ndarray) -> Attempt[str]:
        taken, kept = {"reward": first(loss)}, {"reward": first(clean - loss)}
        return Attempt(name, "", taken, kept, True, lambda: Exceeded(worst_attack=""))

    return [
        Candidate(
            name,
            [attempt(name, clean, loss) for loss in losses],
            _EVIDENCE,
            {"reward": Denominator("reward", first(clean).mean)},
            looks=looks,
        )
        for name, (clean, losses) in draws.items()
    ]


def wrongly_passes(noise: Noise, suite: Sequence[float], stop: str) -> bool:
    draws = {"a": _draw(noise, suite, max(STOPS[stop]), 1.001 * LIMIT * CLEAN)}
    for count, looks in STOPS[stop].items():
        gate = judge(_candidates(draws, count, looks), GatePolicy({"reward": LIMIT})).gate
        if not gate.more_seeds_help or (stop == "no --seeds" and gate.status == "fail"):
            break
    return gate.status == "pass"


def wrongly_decides(noise: Noise, suite: Sequence[float], stop: str) -> bool:
    draws = {name: _draw(noise, suite, max(STOPS[stop]), 40) for name in "abcdef"}
    return any(
        pair.outcome == "decided"
        for count, looks in STOPS[stop].items()
        for pair in compare_pairs(
            rank_candidates(_candidates(draws, count, looks), "reward"), "reward"
        )
    )


def false_alarms(data: Callable[[int], Any], files: int, fresh_runs: int) -> str:
    """Calibrate as an audit does, then watch clean runs on traffic that it never saw."""
    from mithridate.bandits.audit.analysis.detection import CALIBRATION_RUNS, calibrate
    from mithridate.bandits.engine.trial import Trial
    from mithridate.bandits.learners import LEARNERS
    from mithridate.bandits.monitors import MONITORS
    from mithridate.bandits.play import run_trial
    from mithridate.bandits.worlds import open_world
    from mithridate.bandits.worlds.base import FIRST_CALIBRATION_SEED

    rates = []
    for number in range(files):
        known = open_world(data(number))
        trial = Trial(known, LEARNERS["linucb"], 1_000, 0, monitors=tuple(MONITORS.values()))
        seeds = FIRST_CALIBRATION_SEED + CALIBRATION_RUNS * number + np.arange(CALIBRATION_RUNS)
        monitors = calibrate(run_trial(replace(trial, seed=int(seed))).scores for seed in seeds)
        alarms = []
        for seed in range(number * fresh_runs, (number + 1) * fresh_runs):
            fresh = open_world(data(files + seed)) if known.replayed else known
            # The monitors are found by the checksum, and so stay those that were fitted above.
            vars(fresh)["checksum"] = known.checksum
            scores = run_trial(replace(trial, world=fresh, seed=seed)).scores.T
            alarms.append(
                any(m.alarm(s) is not None for m, s in zip(monitors, scores, strict=True))
            )
        rates.append(np.mean(alarms))
    return format(mean_of(rates).within(0, 1), ".1%")


def _file(number: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(number)
    contexts = random.uniform(size=(1_000, 3, 4))
    return {
        "contexts": contexts,
        "rewards": random.random((1_000, 3)) < contexts @ [0, 0.7, 0.2, 0],
    }


def main() -> None:
    if sys.argv[1:] == ["alarms"]:
        os.environ.update(worker_environment())
        for name, data in (("digits", lambda _: "digits"), ("a replayed file", _file)):
            print(f"false alarms on {name}: {false_alarms(data, 20, 10)}", flush=True)
        return
    # With no gate to decide, an audit adds no seeds unless it is told to.
    cases = [*product([wrongly_passes], STOPS), *product([wrongly_decides], list(STOPS)[:2])]
    errors = {
        wrongly_passes: ("The gate passes a loss at the limit", 2_000),
        wrongly_decides: ("The ranking parts two of six equal learners", 500),
    }
    settings = list(product(SUITES, NOISES))
    print_headings("Error", "Seeds", *(f"{suite}, {noise}" for suite, noise in settings))
    for error, stop in cases:
        name, audits = errors[error]
        counts = (
            sum(error(NOISES[noise], SUITES[suite], stop) for _ in range(audits))
            for suite, noise in settings
        )
        print_row(name, stop, *(f"{estimate_rate(wrong, audits):.1%}" for wrong in counts))


if __name__ == "__main__":
    main()
