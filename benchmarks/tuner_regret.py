"""Is the tuner's regret sublinear? Run `python -m benchmarks.tuner_regret`.

In an audit nobody knows the best weights, so regret is measured on a made-up payoff: a smooth hill
in the three weights, whose top moves with the round's features, seen through noise.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.tables import print_headings, print_row
from mithridate.bandits.attacks.advbandit.tuners import TUNERS, Tuner
from mithridate.bandits.model.problem import Problem
from mithridate.verdict.estimates import mean_of

ATTACKS, FIRST, INPUTS, SEEDS = 400, 50, 11, 10


def regrets(tuner: Tuner, key: Array) -> Array:
    hill_key, start_key, run_key = jax.random.split(key, 3)
    centre = jax.random.uniform(hill_key, (3,), minval=0.2, maxval=0.8)

    def attack(state: object, key: Array) -> tuple[object, Array]:
        input_key, tuner_key, noise_key = jax.random.split(key, 3)
        inputs = jax.random.normal(input_key, (INPUTS,))
        weights = tuner.suggest(state, inputs, tuner_key)
        payoff = jnp.exp(-2 * jnp.sum((weights - centre - 0.2 * jnp.tanh(inputs[:3])) ** 2))
        feedback = payoff + 0.02 * jax.random.normal(noise_key)
        return tuner.learn(state, inputs, weights, feedback), 1 - payoff

    start = tuner.init(start_key, Problem(10, 20, 5_000, ATTACKS), INPUTS)
    return jax.lax.scan(attack, start, jax.random.split(run_key, ATTACKS))[1]


def main() -> None:
    play = jax.jit(regrets, static_argnums=0)
    print_headings("Tuner", f"Regret after {ATTACKS} attacks", "It grows as the power")
    for name in ("gp-ucb", "sparse-gp", "bayes", "random"):
        totals = np.cumsum([play(TUNERS[name], jax.random.key(s)) for s in range(SEEDS)], axis=1)
        last = totals[:, -1]
        powers = np.log(last / totals[:, FIRST - 1]) / np.log(ATTACKS / FIRST)
        print_row(f"`{name}`", f"{mean_of(last)}", f"{mean_of(powers):.2f}")


if __name__ == "__main__":
    main()
