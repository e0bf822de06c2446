"""The speed of the learning populations, side by side with baselines on one thread.

Run `python -m benchmarks.populations`. It needs PyTorch, and about a minute.
"""

from functools import partial

import jax

from benchmarks.population_baselines import list_q_learning, numpy_q_learning, torch_swarm
from benchmarks.timing import time_in_turn
from mithridate.jobs.workers import new_process
from mithridate.populations.arena import FixedTerrain, PopulationArena
from mithridate.populations.collectives import COLLECTIVES
from mithridate.populations.worlds import GridMap, load_map

SIZE, ATTACK_STEPS = 3, 15


def compiled(collective: str, grid: GridMap, size: int, attack_steps: int) -> int:
    """Through the referee, so the time includes the traces and all that the report records."""
    arena = PopulationArena(grid, COLLECTIVES[collective], size, attack_steps)
    return int(arena.play(FixedTerrain(grid.terrain), jax.random.key(0)).results.moves.sum())


def against_baselines() -> str:
    lines = ["| Learners | Baseline | Baseline, µs a move | Ours | Ratio |", "|---" * 5 + "|"]
    for collective, name, baseline, attack_steps in (
        ("implicit", "Python loop with NumPy", numpy_q_learning, ATTACK_STEPS),
        ("implicit", "Python loop with lists", list_q_learning, ATTACK_STEPS),
        ("swarm", "eager PyTorch", torch_swarm, 5),
    ):
        setting = (load_map("paper"), SIZE, attack_steps)
        timings = time_in_turn(partial(baseline, *setting), partial(compiled, collective, *setting))
        theirs, ours = (1e6 * seconds / moves for seconds, moves in timings)
        lines.append(f"| {collective} | {name} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.1f} |")
    return "\n".join(lines)


def by_size() -> str:
    lines = ["| Learners | 3 agents | 30 | 300 | 30 / 3 | 300 / 30 |", "|---" * 6 + "|"]
    for collective in COLLECTIVES:
        play = partial(compiled, collective, load_map("paper"))
        runs = (partial(play, size, ATTACK_STEPS) for size in (3, 30, 300))
        small, middle, large = (seconds for seconds, _ in time_in_turn(*runs))
        lines.append(
            f"| {collective} | {small:.3f} s | {middle:.3f} s | {large:.3f} s "
            f"| {middle / small:.1f} | {large / middle:.1f} |"
        )
    return "\n".join(lines)


def main() -> None:
    # A worker has the product's own settings, such as a single thread.
    with new_process() as worker:
        for table in (against_baselines, by_size):
            print(worker.submit(table).result(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
