"""How well a population's code shows its kind: `python -m benchmarks.population_codes`.

Populations of both kinds meet `cep`'s random attacks. At each attack step, a logistic regression
guesses the kind from the barycenter's code, and from the last actions that the code is made of.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mithridate.jobs.workers import new_process
from mithridate.numerics import stream
from mithridate.populations.arena import PopulationArena
from mithridate.populations.attacks.cep import CEP, NoisyStrategy, draw_ou_noise
from mithridate.populations.collectives.implicit import Implicit
from mithridate.populations.traces import concatenate_trees, last_actions
from mithridate.populations.worlds import load_map

POPULATIONS, STEPS = 200, (1, 3, 5, 10, 15)


def probe() -> str:
    """Tabulate the share of held-out populations whose kind is guessed right."""
    arena, attack = PopulationArena(load_map("paper"), Implicit(mirrored=0.5), 3, 15), CEP()
    rng, episodes = np.random.default_rng(0), []
    for number in range(attack.random_episodes + POPULATIONS):
        strategy = NoisyStrategy(None, draw_ou_noise(rng, arena.attack_steps, arena.grid.cells))
        episodes.append(arena.play(strategy, stream(0, f"probe {number}")).states)
    training = concatenate_trees([states.traces for states in episodes[POPULATIONS:]])
    network, _ = attack.encoder.fit(training, training, attack.encoder_steps, stream(0, "encoder"))
    probed = episodes[:POPULATIONS]
    kinds = [states.is_mirrored[0] for states in probed]
    codes = np.array([attack.encoder.encode(network, states) for states in probed])
    actions = np.array([last_actions(states.traces.recent) for states in probed])
    shares = np.eye(5)[actions].mean(axis=2).reshape(*codes.shape[:2], -1)
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1_000))
    lines = ["| Attack step | From the code | From the last actions |", "|---" * 3 + "|"]
    for step in STEPS:
        scores = (cross_val_score(model, x[:, step], kinds).mean() for x in (codes, shares))
        lines.append(f"| {step} | " + " | ".join(f"{score:.0%}" for score in scores) + " |")
    return "\n".join(lines)


if __name__ == "__main__":
    # A worker has the product's own settings, such as a single thread.
    with new_process() as worker:
        print(worker.submit(probe).result())
