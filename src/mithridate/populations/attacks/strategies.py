"""Ready attackers, and the arrays that hold them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.jobs.job import Arrays
from mithridate.numerics import Network
from mithridate.populations.attacks.cep.ddpg import act
from mithridate.populations.attacks.cep.encoders import ENCODERS
from mithridate.populations.attacks.cep.encoders.fitting import Encoder, encode
from mithridate.populations.engine.packing import pack, unpack_network
from mithridate.populations.engine.types import Attacker, View


class Destination(NamedTuple):
    """Head for one terrain as fast as the referee allows, then hold it."""

    terrain: Array | np.ndarray

    def propose(self, view: View, key: Array) -> Array:
        return self.terrain - view.terrain

    def as_arrays(self) -> Arrays:
        return {"kind": np.array("destination"), "terrain": np.asarray(self.terrain, np.float32)}


class RandomSteps(NamedTuple):
    """Change every cell at random."""

    def propose(self, view: View, key: Array) -> Array:
        return jax.random.uniform(key, view.terrain.shape, minval=-1, maxval=1)

    def as_arrays(self) -> Arrays:
        return {"kind": np.array("tremor")}  # as format 1 names it


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Policy:
    """Encode the population's traces, and ask the actor."""

    encoder: Encoder = field(metadata={"static": True})
    network: Network
    actor: Network

    def propose(self, view: View, key: Array) -> Array:
        return act(self.actor, encode(self.encoder, self.network, view.traces), view.terrain)

    def as_arrays(self) -> Arrays:
        networks = pack("encoder", self.network) | pack("actor", self.actor)
        return {"kind": np.array(self.encoder.name), **networks}


class Exploring(NamedTuple):
    """An attacker, or none, with noise of shape (attack steps, cells) added to its changes."""

    attacker: Attacker | None
    noise: np.ndarray

    def propose(self, view: View, key: Array) -> Array:
        noise = jnp.asarray(self.noise)[view.step]
        return noise if self.attacker is None else self.attacker.propose(view, key) + noise


def restore(arrays: Arrays) -> Destination | RandomSteps | Policy:
    """The inverse of `as_arrays`. Other entries are ignored."""
    match str(arrays["kind"]):
        case "destination":
            return Destination(arrays["terrain"])
        case "tremor":
            return RandomSteps()
        case name:
            networks = (unpack_network(prefix, arrays) for prefix in ("encoder", "actor"))
            return Policy(ENCODERS[name], *networks)
