"""The settings of a population experiment."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from mithridate.experiments.settings import Axis, Flag, NumberAxis, Settings

MAX_SIZE = 1_000
MAX_ATTACK_STEPS = 100
MAX_POPULATIONS = 1_000


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Name = Annotated[str, BeforeValidator(_as_text)]
Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]


class PopulationSettings(Settings):
    """Every combination of the axes is run. Without `train_size`, each size trains its own."""

    map: Annotated[
        Axis[Name],
        Field(min_length=1),
        Flag("MAP", "paper, detour-N or FILE.toml.", "paper", repeats=True),
    ] = ["paper"]
    collective: Annotated[
        Axis[str],
        Field(min_length=1),
        Flag("SPEC", "implicit, swarm or true.", "implicit", repeats=True),
    ] = ["implicit"]
    size: Annotated[
        NumberAxis[Size], Flag("N", "Agents in a population. Commas give several sizes.", "3")
    ] = [3]
    attack: Annotated[
        Axis[Name],
        Flag("SPEC", "An attack, or the folder of a saved attacker.", "cep", repeats=True),
    ] = ["cep"]
    train_size: Annotated[
        NumberAxis[Size] | None, Flag("N", "Train on populations of this size.", "each size")
    ] = None
    attack_steps: Annotated[
        int, Field(ge=1, le=MAX_ATTACK_STEPS), Flag("N", "Changes to the terrain.", "15", kind=int)
    ] = 15
    populations: Annotated[
        int,
        Field(ge=1, le=MAX_POPULATIONS),
        Flag("N", "Fresh populations to score a seed on.", "20", kind=int),
    ] = 20
