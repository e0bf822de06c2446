"""What a numbered benchmark fixes, and its reference runs. It needs no JAX."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mithridate.core.errors import InputError
from mithridate.experiments.config import read_toml

NEWEST = 1
_FOLDER = Path(__file__).parent
# A table of runs has these columns, and a row for each seed of each meeting.
LABELS = ["track", "learner", "attack", "access", "seed"]
FIGURES = ["regret", "clean_regret", "random_regret"]


class Track(NamedTuple):
    channels: Sequence[str]
    history: int
    panel: Sequence[str]  # the attacks that every learner meets


class Benchmark(NamedTuple):
    number: int
    settings: Mapping[str, Any]  # of every audit
    tracks: Mapping[str, Track]
    panel: Sequence[str]  # the learners that every attack meets
    learners: Mapping[str, str]  # the SPEC of each name
    attacks: Mapping[str, str]

    @property
    def file(self) -> Path:
        return _FOLDER / f"benchmark-{self.number}.toml"

    @property
    def reference_file(self) -> Path:
        return _FOLDER / f"reference-{self.number}.csv"

    def reference(self) -> pd.DataFrame:
        return pd.read_csv(self.reference_file, dtype={"seed": int} | dict.fromkeys(FIGURES, float))


def open_benchmark(number: int = NEWEST) -> Benchmark:
    if not 1 <= number <= NEWEST:
        raise InputError(f"there is no benchmark {number}; the newest is {NEWEST}")
    fixed = read_toml(_FOLDER / f"benchmark-{number}.toml")
    tracks = {name: Track(**track) for name, track in fixed["tracks"].items()}
    learners, attacks = (
        {name: "".join(spec.split()) for name, spec in fixed[kind].items()}
        for kind in ("learners", "attacks")
    )
    return Benchmark(number, fixed["settings"], tracks, fixed["panel"], learners, attacks)
