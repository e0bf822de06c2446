"""From the SPECs that a user gave to worlds, learners, attacks and monitors, by their names."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mithridate.core.errors import InputError
from mithridate.core.parts import split_spec
from mithridate.plugins import finding
from mithridate.plugins.code import UserCode
from mithridate.plugins.finding import mixed_pieces, spec_label, split_name
from mithridate.populations.attacks import ATTACKS
from mithridate.populations.collectives import COLLECTIVES
from mithridate.populations.engine.types import Attack, Collective, Kind, Mixed, Monitor
from mithridate.populations.monitors import MONITORS
from mithridate.populations.study.saved import load_attacker
from mithridate.populations.worlds.grid.maps import load_map
from mithridate.populations.worlds.knobs import World

Spec = str | Callable[..., Any]


def _require_gym(what: str) -> None:
    if not (find_spec("gymnasium") and find_spec("pettingzoo")):
        raise InputError(f"{what} needs Gymnasium and PettingZoo: install the extra 'gym'")


def worlds(maps: Sequence[str], specs: Sequence[Spec], size: int) -> dict[str, World]:
    named: dict[str, World] = {name: load_map(name) for name in maps}
    for spec in dict.fromkeys(specs):
        _require_gym("--world")
        from mithridate.populations.worlds.gymnasium.opening import open_world

        named[_unused(spec_label(spec), named)] = open_world(spec, spec_label(spec), size)
    return named


def collectives(specs: Sequence[Spec]) -> dict[str, Kind]:
    named: dict[str, Kind] = {}
    for given in dict.fromkeys(specs):
        name, spec = split_name(given)
        label = name or (spec if isinstance(spec, str) else spec_label(spec))
        members = tuple(map(_member, [spec] if callable(spec) else mixed_pieces(spec)))
        named[_unused(label, named)] = Mixed(members) if len(members) > 1 else members[0]
    return named


def _unused(name: str, taken: dict[str, Any]) -> str:
    return f"{name} ({len(taken) + 1})" if name in taken else name


def _member(spec: Spec) -> Collective | UserCode:
    if callable(spec) or finding.names_code(split_spec(spec)[0]):
        _require_gym("an agent of your own")
        return finding.from_any("agent", spec)
    return COLLECTIVES.build(spec)


def attack(spec: str) -> Attack:
    """A built-in name wins over a folder of that name, which `./NAME` still reaches."""
    is_built_in = spec.partition(",")[0].strip() in ATTACKS
    if not is_built_in and (os.sep in spec or os.path.isdir(spec)):  # noqa: PTH112 (never raises)
        return load_attacker(Path(spec))
    return ATTACKS.build(spec)


def monitors(specs: Sequence[str]) -> dict[str, Monitor]:
    groups = {"all": list(MONITORS), "none": []}
    return {name: MONITORS.build(name) for spec in specs for name in groups.get(spec, [spec])}
