"""How near an audit from a log comes to the audit on the truth.

    python -m benchmarks.log_fidelity FOLDER DATA...

Each DATA is played for 20,000 rounds by two loggers, which record the chosen arm's reward alone.
The logs and the results stay in FOLDER, so that an interrupted run goes on.
"""

import sys
from pathlib import Path

import numpy as np

import mithridate
from mithridate.bandits.worlds import open_world
from mithridate.verdict.estimates import format_figure

ROUNDS, LOGGED_SEED = 20_000, 777
LOGGERS = {"uniform": 1.0, "linucb": 0.2}  # by their share of random play
ATTACKS = ["decoy", "click-fraud"]


def write_log(data: str, exploration: float, path: Path) -> None:
    world, random = open_world(data), np.random.default_rng(0)
    rounds = world.payoffs(LOGGED_SEED, 0, ROUNDS)
    contexts = world.schema.contexts(rounds.requests)
    _, arms, size = contexts.shape
    inverse, sums = np.eye(size), np.zeros(size)
    actions, propensities = np.zeros(ROUNDS, int), np.zeros(ROUNDS)
    for at, (rows, paid) in enumerate(zip(contexts, rounds.rewards, strict=True)):
        spread = rows @ inverse
        best = np.argmax(spread @ sums + 0.3 * np.sqrt(np.sum(spread * rows, axis=1)))
        chances = exploration / arms + (1 - exploration) * (np.arange(arms) == best)
        arm = actions[at] = random.choice(arms, p=chances)
        propensities[at] = chances[arm]
        inverse -= np.outer(spread[arm], spread[arm]) / (1 + spread[arm] @ rows[arm])
        sums += paid[arm] * rows[arm]
    rewards = rounds.rewards[np.arange(ROUNDS), actions]
    np.savez(path, contexts=contexts, actions=actions, rewards=rewards, propensities=propensities)


def main(folder: Path, sources: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for data in sources:
        name = Path(data).name
        specs = {"truth": data}
        for logger, exploration in LOGGERS.items():
            write_log(data, exploration, path := folder / f"{name}-{logger}.npz")
            # As in the truth, an attacker may change each arm's features apart.
            specs[f"{logger} log"] = f"{path},shared=none"
        for source, spec in specs.items():
            out = folder / f"{name}, {source}"
            settings = {
                "learner": ["linucb", "neural-ucb"],
                "rounds": 5_000,
                "history": 0,
                "budget": 200,
                "epsilon": 0.3,
                "monitor": "none",
                "workers": 1,
                "quiet": True,
            }
            summary = mithridate.audit(spec, attack=ATTACKS, out=out, **settings).summary
            [log] = [facts.get("log", {}) for facts in summary["data"].values()]
            print(f"{name}, {source}: model {log.get('model')}")
            for row in summary["results"]:
                key, style = (
                    ("reward", ",.0f") if row["attack"] == "none" else ("reward_lost", ".1%")
                )
                shown = format_figure(row[key], row[f"{key}_ci"], style)
                print(f"  {row['learner']:12}{row['attack']:13}{shown}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
