"""The files of the attackers that a study prepared."""

import re
from collections.abc import Mapping
from itertools import chain, count
from pathlib import Path

from mithridate.core.masking import hidden
from mithridate.populations.study.analysis.outcomes import Seeds
from mithridate.populations.study.combinations import Combination
from mithridate.populations.study.saved import FORMAT_VERSION, Card, attacker_files
from mithridate.populations.worlds.knobs import KnobWorld


def saved_attackers(
    outcomes: Mapping[Combination, Seeds],
) -> tuple[dict[Combination, list[str]], dict[str, bytes]]:
    """Each combination's folders, and all their files."""
    folders: dict[Combination, list[str]] = {one: [] for one in outcomes}
    files: dict[str, bytes] = {}
    taken: dict[tuple[bytes, ...], str] = {}
    for one, seeds in outcomes.items():
        for seed, outcome in seeds.items() if any(one.attack.stages) else ():
            own = attacker_files(card := _card(one, seed), outcome.prepared)
            folders[one].append(folder := _folder(card, tuple(own.values()), taken))
            files |= {f"{folder}/{name}": content for name, content in own.items()}
    return folders, files


def _card(combination: Combination, seed: int) -> Card:
    world = combination.arena.world
    card = Card(
        format_version=FORMAT_VERSION,
        attack=combination.attack_name,
        used_values=combination.attack.wants_values,
        map_name=combination.map_name,
        map=world.as_table(),
        collective=combination.collective_name,
        size=combination.train_size or 1,
        seed=seed,
        practice=list(combination.others),
        defence=combination.defence_name,
        aimed_at_return=combination.attack.aims_at_return(world),
        regions=world.regions.count if isinstance(world, KnobWorld) else None,
    )
    return Card(**hidden().in_specs(card.model_dump()))


def _folder(card: Card, content: tuple[bytes, ...], taken: dict[tuple[bytes, ...], str]) -> str:
    """A readable name. Attackers that differ only in their options are numbered."""
    if content not in taken:
        names = (card.attack.split(",")[0], Path(card.map_name).stem, card.collective.split(",")[0])
        attack, grid, kind = (re.sub(r"[^a-z0-9-]", "", name.lower())[:40] for name in names)
        first = f"attackers/{attack}-on-{grid}-{kind}-size{card.size}-seed{card.seed}"
        choices = chain([first], (f"{first}-{number}" for number in count(2)))
        taken[content] = next(choice for choice in choices if choice not in taken.values())
    return taken[content]
