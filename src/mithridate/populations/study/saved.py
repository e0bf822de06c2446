"""A trained attacker on disk: a folder with attacker.json and arrays.npz. Nothing is pickled."""

import hashlib
import io
import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import jax
import numpy as np
from pydantic import BaseModel, Field, ValidationError

from mithridate.core.errors import InputError, explain
from mithridate.jobs.job import Arrays
from mithridate.populations.attacks.strategies import Policy, restore
from mithridate.populations.engine.traces import Layout, blank_traces
from mithridate.populations.engine.types import Proxy, View
from mithridate.populations.study.settings import Size
from mithridate.populations.worlds.grid.maps import parse_map
from mithridate.populations.worlds.knobs import KINDS_OF_ACTION, MAX_KNOBS, Knob, World

FORMAT_VERSION = 1
CARD, ARRAYS = "attacker.json", "arrays.npz"
MAX_BYTES = 100_000_000


class Card(BaseModel):
    """How an attacker came to be."""

    format_version: int
    attack: str
    used_values: bool
    map_name: str
    map: dict[str, Any]
    collective: str
    size: Size
    seed: int
    practice: list[str] = []  # if it rehearsed on other learners than `collective`
    defence: str = "none"
    aimed_at_return: bool = False
    regions: Annotated[int, Field(ge=1, le=MAX_KNOBS)] | None = None  # in a world with knobs


def attacker_files(card: Card, prepared: Arrays) -> dict[str, bytes]:
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **restore(prepared).as_arrays())
    return {CARD: card.model_dump_json(indent=1).encode(), ARRAYS: content.getvalue()}


@dataclass(frozen=True, eq=False)
class SavedAttack:
    """An attacker that was prepared and saved in an earlier run."""

    card: Card
    world_table: dict[str, Any]
    clean: np.ndarray  # the terrain, in the map's rows if it is one
    layout: Layout
    arrays: Arrays
    checksum: str

    stages: ClassVar[tuple[int, ...]] = (0,)
    needs_grid: ClassVar[bool] = False  # its world is compared with its own
    expects_monitors: ClassVar[bool] = False

    def aims_at_return(self, world: World) -> bool:
        return self.card.aimed_at_return

    @property
    def wants_values(self) -> bool:
        return self.card.used_values

    @property
    def fits_any_size(self) -> bool:
        attacker = restore(self.arrays)
        return not isinstance(attacker, Policy) or attacker.encoder.fits_any_size

    def check_fits(self, world: World, name: str, world_name: str) -> None:
        if self.world_table != world.as_table():
            raise InputError(
                f"the attacker in {name} was trained on the map {self.card.map_name!r}, which "
                f"differs from {world_name!r}; give the map that it was trained on"
            )
        if isinstance(restore(self.arrays), Policy) and self.layout != Layout.of(world):
            raise InputError(
                f"the attacker in {name} reads {self.layout.cells} regions, and the observations "
                f"of {world_name} have {Layout.of(world).cells}"
            )

    def prepare(self, proxy: Proxy, seed: int, stage: int, earlier: Arrays) -> Arrays:
        return self.arrays


def load_attacker(folder: Path) -> SavedAttack:
    try:
        card = _read_card(folder / CARD)
        knobs, content = card.map.get("knobs"), _read(folder / ARRAYS)
        grid = None if isinstance(knobs, dict) else parse_map(card.map)
        arrays = _unzip(content)
        layout = Layout(grid.cells) if grid else Layout(card.regions or 1, KINDS_OF_ACTION)
        clean = grid.terrain.reshape(grid.shape) if grid else _clean_heights(card.map["knobs"])
        _check_fit(arrays, clean.size, layout, card.size)
    except OSError as error:
        cause = f"cannot read {Path(error.filename).name}: {error.strerror}"
    except ValidationError as error:
        cause = f"in {CARD}, {explain(error)}"
    except InputError as error:
        cause = str(error)
    else:
        table = grid.as_table() if grid else card.map
        return SavedAttack(card, table, clean, layout, arrays, hashlib.sha256(content).hexdigest())
    raise InputError(f"{folder} holds no usable attacker: {cause}")


def _clean_heights(knobs: dict[str, Any]) -> np.ndarray:
    try:
        return np.array([Knob(name, *values).clean_height for name, values in knobs.items()])
    except (TypeError, ZeroDivisionError):
        raise InputError(f"in {CARD}, a knob lacks its clean, lowest and highest value") from None


def _read(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path.name} is larger than {MAX_BYTES:,} bytes")
    return path.read_bytes()


def _read_card(path: Path) -> Card:
    try:
        fields = json.loads(_read(path))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{CARD} is not JSON: {error}") from None
    # The version comes first, because a later format may have other fields.
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"it has format version {version}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade Mithridate"
        )
    return Card.model_validate(fields)


def _unzip(content: bytes) -> Arrays:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked <= MAX_BYTES:
            return dict(np.load(io.BytesIO(content), allow_pickle=False))
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{ARRAYS} is damaged: {error}") from None
    raise InputError(f"{ARRAYS} unpacks to more than {MAX_BYTES:,} bytes")


def _check_fit(arrays: Arrays, cells: int, layout: Layout, size: int) -> None:
    """Damaged weights would not fail: they would make a weak attack, and a false verdict."""

    def propose(attacker: Any) -> Any:
        step, terrain = jax.numpy.int32(0), jax.numpy.zeros(cells)
        view = View(step, terrain, blank_traces(size, *layout))
        return attacker.propose(view, jax.random.key(0))

    try:
        attacker = restore(arrays)
        fits = jax.eval_shape(propose, attacker).shape == (cells,)
    except (KeyError, IndexError, TypeError, ValueError):
        fits = False
    if not fits:
        raise InputError(f"{ARRAYS} does not hold an attacker for the map and size in {CARD}")
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(attacker)):
        raise InputError(f"{ARRAYS} holds numbers that are not finite")
