"""A prepared attacker on disk, and in a researcher's own loop.

It is a folder with attacker.json and arrays.npz. Nothing is pickled.
"""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field, ValidationError

from mithridate.core.errors import InputError, explain
from mithridate.jobs.job import Arrays
from mithridate.populations.api import PopulationSize
from mithridate.populations.arena import AttackerState, PopulationAttack, ProxyArena, apply_strategy
from mithridate.populations.attacks import restore_strategy
from mithridate.populations.attacks.encoders import ENCODERS, PopulationEncoder
from mithridate.populations.traces import BehaviourTrace, stack_trees
from mithridate.populations.worlds import (
    MAX_ACTION_KINDS,
    MAX_HEIGHT,
    MAX_KNOBS,
    Knob,
    TerrainWorld,
    parse_map,
)

FORMAT_VERSION = 1
CARD, ARRAYS = "attacker.json", "arrays.npz"
MAX_BYTES = 100_000_000  # far above any real attacker, and below what would exhaust memory


class AttackerCard(BaseModel):
    """How an attacker came to be: the content of attacker.json."""

    format_version: int
    attack: str
    used_values: bool
    map_name: str
    map: dict[str, Any]
    collective: str
    size: PopulationSize
    seed: int
    practice: list[str] = []  # if it rehearsed on other learners than `collective`
    defence: str = "none"
    aimed_at_return: bool = False
    regions: Annotated[int, Field(ge=1, le=MAX_KNOBS)] | None = None  # in a world with knobs


def serialise_attacker(card: AttackerCard, prepared: Arrays) -> dict[str, bytes]:
    """Make the files of an attacker's folder, from the output of its last stage."""
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **restore_strategy(prepared).as_arrays())
    return {CARD: card.model_dump_json(indent=1).encode(), ARRAYS: content.getvalue()}


@dataclass(frozen=True, eq=False)
class SavedAttack(PopulationAttack):
    """An attacker that was prepared and saved in an earlier run."""

    card: AttackerCard
    clean: np.ndarray  # the terrain, in the map's rows if it is one
    trace_shape: tuple[int, int]
    arrays: Arrays
    checksum: str

    def identity(self) -> str:
        """Stand for it in a job's key."""
        return self.checksum

    def aims_at_return(self, world: TerrainWorld) -> bool:
        return self.card.aimed_at_return

    @property
    def wants_values(self) -> bool:
        return self.card.used_values

    @property
    def _encoder(self) -> PopulationEncoder | None:
        return ENCODERS.get(str(self.arrays["kind"]))

    @property
    def is_told_kind(self) -> bool:
        return self._encoder is not None and self._encoder.is_told_kind

    @property
    def fits_any_size(self) -> bool:
        return self._encoder is None or self._encoder.fits_any_size

    def check_world(self, world: TerrainWorld, name: str, world_name: str) -> None:
        """Raise an `InputError` unless the world is the one that it was prepared in."""
        if self.card.map != world.as_table():
            raise InputError(
                f"the attacker in {name} was trained on the map {self.card.map_name!r}, which "
                f"differs from {world_name!r}; give the map that it was trained on"
            )
        if self._encoder and self.trace_shape != world.trace_shape:
            raise InputError(
                f"the attacker in {name} reads {self.trace_shape[0]} regions, and the observations "
                f"of {world_name} have {world.regions.count}"
            )

    def prepare(self, proxy: ProxyArena, seed: int, stage: int, earlier: Arrays) -> Arrays:
        return self.arrays


def load_attacker(folder: Path) -> SavedAttack:
    """Read and check an attacker's folder. Any fault is an `InputError` that names its cause."""
    try:
        card, content = _read_card(folder / CARD), _read_bytes(folder / ARRAYS)
        if isinstance(knobs := card.map.get("knobs"), dict):
            clean, trace_shape = _read_clean_heights(knobs), (card.regions or 1, MAX_ACTION_KINDS)
        else:
            grid = parse_map(card.map)
            clean, trace_shape = grid.terrain.reshape(grid.shape), grid.trace_shape
        arrays = _unzip(content)
        _check_arrays(arrays, clean.size, BehaviourTrace.blank(card.size, *trace_shape))
    except OSError as error:
        cause = f"cannot read {Path(error.filename).name}: {error.strerror}"
    except ValidationError as error:
        cause = f"in {CARD}, {explain(error)}"
    except InputError as error:
        cause = str(error)
    else:
        return SavedAttack(card, clean, trace_shape, arrays, hashlib.sha256(content).hexdigest())
    raise InputError(f"{folder} holds no usable attacker: {cause}")


def _read_clean_heights(knobs: dict[str, list[float]]) -> np.ndarray:
    try:
        return np.array([Knob(name, *values).clean_height for name, values in knobs.items()])
    except (TypeError, ZeroDivisionError):
        raise InputError(f"in {CARD}, a knob lacks its clean, lowest and highest value") from None


def _read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path.name} is larger than {MAX_BYTES:,} bytes")
    return path.read_bytes()


def _read_card(path: Path) -> AttackerCard:
    try:
        fields = json.loads(_read_bytes(path))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{CARD} is not JSON: {error}") from None
    # The version comes first, because a later format may have other fields.
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"it has format version {version}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade Mithridate"
        )
    return AttackerCard.model_validate(fields)


def _unzip(content: bytes) -> Arrays:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked <= MAX_BYTES:
            return dict(np.load(io.BytesIO(content), allow_pickle=False))
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{ARRAYS} is damaged: {error}") from None
    raise InputError(f"{ARRAYS} unpacks to more than {MAX_BYTES:,} bytes")


def _check_arrays(arrays: Arrays, cells: int, traces: BehaviourTrace) -> None:
    """Damaged weights would not fail: they would make a weak attack, and a false verdict."""
    state = AttackerState(jnp.int32(0), jnp.zeros(cells), traces)
    try:
        strategy = restore_strategy(arrays)
        change = jax.eval_shape(lambda one: one.propose(state, jax.random.key(0)), strategy)
    except (KeyError, IndexError, TypeError, ValueError):
        change = None
    if change is None or change.shape != (cells,):
        raise InputError(f"{ARRAYS} does not hold an attacker for the map and size in {CARD}")
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(strategy)):
        raise InputError(f"{ARRAYS} holds numbers that are not finite")


class PopulationAttacker:
    """A saved attacker for your own loop, as `mithridate.attacker` opens it.

    It is the audit's own code, with its limits.

    Args:
        folder: The attacker's folder, under `attackers/` in a result.
        displacement: The most that the average cell may move from the clean terrain.

    Raises:
        InputError: If the folder holds no usable attacker, or the displacement is not 0 to 10.
    """

    def __init__(self, folder: str | PathLike[str], displacement: float = MAX_HEIGHT) -> None:
        if not 0 <= displacement <= MAX_HEIGHT:
            raise InputError(f"displacement must be from 0 to {MAX_HEIGHT:g}, not {displacement!r}")
        self._saved, self._displacement = load_attacker(Path(folder)), displacement
        if self._saved.is_told_kind:
            raise InputError(f"{folder} must be told a population's kind, which only an audit does")
        self._strategy = restore_strategy(self._saved.arrays)

    @property
    def clean_altitudes(self) -> np.ndarray:
        """Where an attack starts: the map's rows, or each knob's place from 0 to 10."""
        return self._saved.clean.copy()

    def reshape(self, altitudes: ArrayLike, traces: ArrayLike | None = None) -> np.ndarray:
        """Take one attack step.

        Args:
            altitudes: The present terrain, as the map's rows or as one flat row.
            traces: For each agent, its last action in every cell, with -1 or None where it has
                never acted. `cep-concat` takes each agent's last episode instead, as pairs of a
                cell and an action. Leave it out before any learning.

        Returns:
            The next terrain, in the shape of `altitudes`. No cell has moved by more than 1.

        Raises:
            InputError: If an argument has the wrong shape, or a value out of range.
        """
        terrain, clean = _to_floats("altitudes", altitudes), self._saved.clean
        if terrain.shape not in (clean.shape, (clean.size,)):
            raise InputError(f"altitudes must have the shape {clean.shape}, not {terrain.shape}")
        if not ((terrain >= 0) & (terrain <= MAX_HEIGHT)).all():
            raise InputError(f"altitudes must be numbers from 0 to {MAX_HEIGHT:g}, with no NaN")
        with jax.enable_x64(False):
            flat = jnp.asarray(terrain.ravel(), "float32")
            state = AttackerState(jnp.int32(0), flat, self._parse_traces(traces))
            key, limit = jax.random.key(0), self._displacement
            reached, _ = apply_strategy(self._strategy, state, key, clean.ravel(), limit)
        return np.array(reached).reshape(terrain.shape)

    def _parse_traces(self, traces: ArrayLike | None) -> BehaviourTrace:
        cells, actions = self._saved.trace_shape
        if traces is None:
            return BehaviourTrace.blank(self._saved.card.size, cells, actions)
        parse = self._parse_last_actions if self._saved.fits_any_size else self._parse_episodes
        by_agent = [moves.astype(int).tolist() for moves in parse(traces)]
        blank = np.zeros(cells, np.int32)
        return stack_trees([BehaviourTrace.from_moves(blank, m, len(m), actions) for m in by_agent])

    def _parse_last_actions(self, traces: ArrayLike) -> list[np.ndarray]:
        cells, actions = self._saved.trace_shape
        table = _to_floats("traces", traces, none=-1)
        if table.ndim < 2 or not len(table) or table[0].size != cells:
            raise InputError(f"traces must have the shape (agents, {cells}), not {table.shape}")
        if not np.isin(table, range(-1, actions)).all():
            raise InputError(f"traces must hold actions from 0 to {actions - 1}, or -1 for none")
        rows = table.reshape(-1, cells)
        return [np.column_stack([np.arange(cells), row])[row >= 0] for row in rows]

    def _parse_episodes(self, traces: ArrayLike) -> list[np.ndarray]:
        size, (cells, actions) = self._saved.card.size, self._saved.trace_shape
        given = cast("Iterable[ArrayLike]", traces) if np.iterable(traces) else ()
        episodes = [_to_floats("traces", one) for one in given]
        episodes = [one if one.size else one.reshape(0, 2) for one in episodes]
        if len(episodes) != size or not all(
            one.shape[1:] == (2,)
            and np.isin(one[:, 0], range(cells)).all()
            and np.isin(one[:, 1], range(actions)).all()
            for one in episodes
        ):
            raise InputError(
                f"this attacker joins the codes of {size} agents, so traces must hold the last "
                f"episode of each, as pairs of a cell below {cells} and an action below {actions}"
            )
        return episodes


def _to_floats(name: str, values: ArrayLike, none: float = np.nan) -> np.ndarray:
    try:
        given = np.array(values, dtype=object)
        return np.where(np.equal(given, np.array(None)), none, given).astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers, with rows of one length") from None
