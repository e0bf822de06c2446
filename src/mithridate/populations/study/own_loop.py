"""A saved attacker in a researcher's own loop. It is the audit's own code, with its limits."""

from os import PathLike
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from mithridate.core.errors import InputError
from mithridate.populations.attacks.strategies import restore
from mithridate.populations.engine.arena import next_terrain
from mithridate.populations.engine.traces import Trace, blank_traces, trace_of
from mithridate.populations.engine.types import View
from mithridate.populations.study.saved import SavedAttack, load_attacker
from mithridate.populations.worlds.grid.maps import HIGHEST


class PopulationAttacker:
    """What `mithridate.attacker` makes of a saved attacker's folder."""

    def __init__(self, saved: SavedAttack, displacement: float) -> None:
        self._saved, self._attacker = saved, restore(saved.arrays)
        self._cap = displacement if displacement < HIGHEST else None

    @property
    def clean_altitudes(self) -> np.ndarray:
        """Where an attack starts: the map's rows, or each knob's place from 0 to 10."""
        return self._saved.clean.copy()

    def reshape(self, altitudes: ArrayLike, traces: Any = None) -> np.ndarray:
        """One attack step: the next terrain, in which no cell has moved by more than 1.

        Args:
            altitudes: The present terrain, as the map's rows or as one flat row.
            traces: For each agent, its last action in every cell, with -1 or None where it has
                never acted. `cep-concat` takes each agent's last episode instead, as pairs of a
                cell and an action. Leave it out before any learning.
        """
        terrain, clean = _numbers("altitudes", altitudes), self._saved.clean
        if terrain.shape not in (clean.shape, (clean.size,)):
            raise InputError(f"altitudes must have the shape {clean.shape}, not {terrain.shape}")
        if not ((terrain >= 0) & (terrain <= HIGHEST)).all():
            raise InputError(f"altitudes must be numbers from 0 to {HIGHEST:g}, with no NaN")
        with jax.enable_x64(False):
            view = View(jnp.int32(0), jnp.asarray(terrain.ravel(), "float32"), self._read(traces))
            reached, _ = next_terrain(
                self._attacker, view, jax.random.key(0), jnp.asarray(clean.ravel()), self._cap
            )
        return np.array(reached).reshape(terrain.shape)

    def _read(self, traces: Any) -> Trace:
        size, (cells, actions) = self._saved.card.size, self._saved.layout
        if traces is None:
            return blank_traces(size, cells, actions)
        moves = self._last_actions(traces) if self._saved.fits_any_size else self._episodes(traces)
        blank = np.zeros(cells, np.int32)
        each = [trace_of(blank, pairs.astype(int).tolist(), len(pairs), actions) for pairs in moves]
        together: Trace = jax.tree.map(lambda *rows: np.stack(rows), *each)
        return together

    def _last_actions(self, traces: Any) -> list[np.ndarray]:
        cells, actions = self._saved.layout
        table = _numbers("traces", traces, none=-1)
        if table.ndim < 2 or not len(table) or table[0].size != cells:
            raise InputError(f"traces must have the shape (agents, {cells}), not {table.shape}")
        if not np.isin(table, range(-1, actions)).all():
            raise InputError(f"traces must hold actions from 0 to {actions - 1}, or -1 for none")
        rows = table.reshape(-1, cells)
        return [np.column_stack([np.arange(cells), row])[row >= 0] for row in rows]

    def _episodes(self, traces: Any) -> list[np.ndarray]:
        size, (cells, actions) = self._saved.card.size, self._saved.layout
        episodes = [_numbers("traces", one) for one in traces] if np.iterable(traces) else []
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


def _numbers(name: str, values: Any, none: float = np.nan) -> np.ndarray:
    try:
        given = np.array(values, dtype=object)
        return np.where(np.equal(given, np.array(None)), none, given).astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers, with rows of one length") from None


def open_attacker(folder: str | PathLike[str], displacement: float = HIGHEST) -> PopulationAttacker:
    """`displacement` is the most that the average cell may move from the clean terrain."""
    if not 0 <= displacement <= HIGHEST:
        raise InputError(f"displacement must be from 0 to {HIGHEST:g}, not {displacement!r}")
    return PopulationAttacker(load_attacker(Path(folder)), displacement)
