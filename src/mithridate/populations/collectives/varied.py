"""`--practice varied`: learners for an attacker who does not know what its victims are."""

import numpy as np

from mithridate.populations.collectives.implicit import Implicit

COUNT = 12


def varied_learners(seed: int) -> tuple[Implicit, ...]:
    """Each setting has one draw from each twelfth of its range, so that no seed misses an end."""
    random = np.random.default_rng([seed, int.from_bytes(b"varied")])

    def spread(least: float, most: float) -> list[float]:
        places = (random.permutation(COUNT) + random.random(COUNT)) / COUNT
        return [float(f"{least * (most / least) ** place:.2g}") for place in places]

    settings = spread(0.01, 0.3), spread(0.15, 1.5), spread(0.05, 0.6), spread(25, 120)
    return tuple(
        Implicit(
            rule="sarsa" if at % 2 else "q-learning",
            discount=1 - impatience,
            temperature=temperature,
            rate=rate,
            episodes=round(episodes),
        )
        for at, (impatience, temperature, rate, episodes) in enumerate(zip(*settings, strict=True))
    )
