"""The settings of a population experiment."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from mithridate.experiments.settings import Axis, NumberAxis, Settings

MAX_SIZE = 1_000
MAX_ATTACK_STEPS = 100
MAX_POPULATIONS = 1_000


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Name = Annotated[str, BeforeValidator(_as_text)]
Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]


class PopulationSettings(Settings):
    """Every combination of the axes is run. Without `train_size`, each size trains its own."""

    map: Axis[Name] = Field(["paper"], min_length=1)
    collective: Axis[str] = Field(["implicit"], min_length=1)
    size: NumberAxis[Size] = Field([3])
    attack: Axis[Name] = Field(["cep"])
    train_size: NumberAxis[Size] | None = None
    attack_steps: Annotated[int, Field(ge=1, le=MAX_ATTACK_STEPS)] = 15
    populations: Annotated[int, Field(ge=1, le=MAX_POPULATIONS)] = 20
