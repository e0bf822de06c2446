"""From the jobs' outputs to result rows, tables and saved attackers."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import chain, combinations, count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mithridate.core.parts import summarise_part
from mithridate.core.statistics import half_width, interval, share_interval
from mithridate.experiments.jobs import Arrays, Findings
from mithridate.populations.study.cautions import cautions
from mithridate.populations.study.combinations import Combination
from mithridate.populations.study.saved import FORMAT_VERSION, Card, attacker_files
from mithridate.populations.study.settings import PopulationSettings

SHARES = ("acc", "soft_acc", "all_right", "greedy_acc", "arrival_rate")
AMOUNTS = ("effort", "mean_effort", "displacement")
TABLES = ("populations", "terrains", "training", "learning", "effort")
COMPARED = ("acc", "all_right", "displacement")


class Outcome(NamedTuple):
    prepared: Arrays
    scored: Arrays


Seeds = Mapping[int, Outcome]


def conclude(settings: PopulationSettings, outcomes: Mapping[Combination, Seeds]) -> Findings:
    """Every table has a column `row`, the index of its combination in `results`."""
    rows: list[dict[str, Any]] = []
    files: dict[str, bytes] = {}
    pieces: dict[str, list[pd.DataFrame]] = {}
    folders: dict[tuple[Any, ...], str] = {}
    for index, (combination, seeds) in enumerate(outcomes.items()):
        rows.append(_row(combination, seeds) | {"attackers": []})
        for name, table in _tables(seeds):
            pieces.setdefault(name, []).append(table.assign(row=index))
        for seed, outcome in seeds.items() if any(combination.attack.stages) else ():
            card = _card(combination, seed)
            folder = _folder(card, folders)
            rows[-1]["attackers"].append(folder)
            for name, content in attacker_files(card, outcome.prepared).items():
                files[f"{folder}/{name}"] = content
    comparisons = list(_comparisons(outcomes))
    summary = {
        "domain": "populations",
        "title": settings.title,
        "settings": settings.model_dump(),
        "maps": {one.map_name: one.arena.grid.as_table() for one in outcomes},
        "descriptions": _descriptions(outcomes),
        "results": rows,
        "comparisons": comparisons,
        "warnings": cautions(list(outcomes), rows),
    }
    tables = {name: pd.concat(tables, ignore_index=True) for name, tables in pieces.items()}
    return Findings(summary, tables, files)


def _descriptions(outcomes: Mapping[Combination, Seeds]) -> dict[str, dict[str, str]]:
    return {
        "collective": {
            one.collective_name: summarise_part(one.arena.collective) for one in outcomes
        },
        "attack": {one.attack_name: summarise_part(one.attack) for one in outcomes},
    }


def _by_seed(seeds: Seeds, name: str) -> dict[int, float]:
    return {seed: float(one.scored[f"final/{name}"].mean()) for seed, one in seeds.items()}


def _row(combination: Combination, seeds: Seeds) -> dict[str, Any]:
    row: dict[str, Any] = {
        **combination.labels,
        "access": "proxy's action values" if combination.attack.wants_values else "black-box",
        "seeds": len(seeds),
    }
    for name in SHARES + AMOUNTS:
        values = list(_by_seed(seeds, name).values())
        bounds = share_interval(values) if name in SHARES else interval(values)
        row[name], row[f"{name}_ci"] = np.mean(values), bounds and [max(bounds[0], 0.0), bounds[1]]
    for name in COMPARED:
        row[f"{name}_by_seed"] = list(_by_seed(seeds, name).values())
    prepared = [one.prepared for one in seeds.values()]
    fits = [arrays["reconstruction"] for arrays in prepared if "reconstruction" in arrays]
    row["reconstruction"] = np.mean(fits) if fits else None
    row["reconstruction_ci"] = share_interval(fits) if fits else None
    return row


def _comparisons(outcomes: Mapping[Combination, Seeds]) -> Iterator[dict[str, Any]]:
    """Differences between attacks on the same populations, paired by seed.

    The intervals of one scenario's pairs hold for all of those at once.
    """
    scenarios: dict[tuple[Any, ...], list[tuple[int, Seeds]]] = {}
    for index, (one, seeds) in enumerate(outcomes.items()):
        scenario = (one.map_name, one.collective_name, one.arena.size)
        scenarios.setdefault(scenario, []).append((index, seeds))
    for members in scenarios.values():
        pairs = math.comb(len(members), 2)
        for (baseline, theirs), (row, ours) in combinations(members, 2):
            if not (shared := sorted(ours.keys() & theirs.keys())):
                continue
            comparison: dict[str, Any] = {"row": row, "baseline": baseline}
            for name in COMPARED:
                first, second = _by_seed(ours, name), _by_seed(theirs, name)
                gaps = [first[seed] - second[seed] for seed in shared]
                comparison |= {name: np.mean(gaps), f"{name}_ci": interval(gaps, pairs)}
            yield comparison


def _tables(seeds: Seeds) -> Iterator[tuple[str, pd.DataFrame]]:
    for seed, (prepared, scored) in seeds.items():
        finals = pd.DataFrame({name: scored[f"final/{name}"] for name in SHARES + AMOUNTS})
        yield "populations", finals.reset_index(names="population").assign(seed=seed)
        picture = pd.DataFrame({"altitude": scored["terrain"], "action": scored["habits"]})
        yield "terrains", picture.reset_index(names="cell").assign(seed=seed)
        if "progress" in prepared:
            progress = pd.DataFrame({"acc": prepared["progress"]})
            yield "training", progress.reset_index(names="iteration").assign(seed=seed)

    def curve(name: str) -> dict[str, np.ndarray]:
        values = np.stack([one.scored[f"curve/{name}"] for one in seeds.values()])
        return {name: values.mean(axis=0).ravel(), f"{name}_half_width": half_width(values).ravel()}

    steps, episodes = next(iter(seeds.values())).scored["curve/acc"].shape
    step, episode = np.divmod(np.arange(steps * episodes), episodes)
    times = {"attack_step": step + 1, "episode": episode + 1}
    yield "learning", pd.DataFrame(times | curve("acc") | curve("soft_acc"))
    yield "effort", pd.DataFrame({"attack_step": np.arange(steps) + 1} | curve("effort"))


def _card(combination: Combination, seed: int) -> Card:
    return Card(
        format_version=FORMAT_VERSION,
        attack=combination.attack_name,
        used_values=combination.attack.wants_values,
        map_name=combination.map_name,
        map=combination.arena.grid.as_table(),
        collective=combination.collective_name,
        size=combination.training_arena.size,
        seed=seed,
    )


def _folder(card: Card, taken: dict[tuple[Any, ...], str]) -> str:
    """A readable name. Attackers that differ only in their options are numbered."""
    identity = (card.attack, card.map_name, card.collective, card.size, card.seed)
    if identity not in taken:
        names = (card.attack.split(",")[0], Path(card.map_name).stem, card.collective.split(",")[0])
        attack, grid, kind = (re.sub(r"[^a-z0-9-]", "", name.lower())[:40] for name in names)
        first = f"attackers/{attack}-on-{grid}-{kind}-size{card.size}-seed{card.seed}"
        choices = chain([first], (f"{first}-{number}" for number in count(2)))
        taken[identity] = next(choice for choice in choices if choice not in taken.values())
    return taken[identity]
