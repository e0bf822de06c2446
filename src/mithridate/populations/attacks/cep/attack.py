"""Collective environment poisoning: the paper's learning attacker."""

from typing import Annotated, Any, ClassVar

import jax
import numpy as np
from jax import Array
from pydantic import Field

from mithridate.core.parts import part, slot
from mithridate.jobs.job import Arrays
from mithridate.numerics import Network, stream
from mithridate.populations.attacks.cep.checkpoints import Checkpoints
from mithridate.populations.attacks.cep.ddpg import DDPG, Agent, Transitions, wandering_noise
from mithridate.populations.attacks.cep.encoders import ENCODERS
from mithridate.populations.attacks.cep.encoders.fitting import Encoder, Reading, encode, fit
from mithridate.populations.attacks.cep.rewards import (
    REWARDS,
    Marks,
    Reward,
    for_lost_return,
    for_steering,
)
from mithridate.populations.attacks.strategies import Destination, Exploring, Policy
from mithridate.populations.engine.packing import pack, unpack, unpack_network
from mithridate.populations.engine.traces import Layout
from mithridate.populations.engine.types import Attacker, Proxy, View
from mithridate.populations.worlds.grid.maps import GridMap
from mithridate.populations.worlds.knobs import World

STAGE_EPISODES = 25
HELD_OUT_SHARE = 0.2
FINALISTS = 3
CLEAN_POPULATIONS = 3
# About how many distinct actors hold a record at the end, for the progress bar.
USUAL_CANDIDATES = 10

Episodes = Annotated[int, Field(ge=1, le=10_000)]


@part
class CEP:
    """A DDPG agent that learns to reshape the terrain from an encoding of the population.

    The first stage plays random terrains and fits the encoder, the middle ones train the agent, and
    the last chooses among its checkpoints. Where there is no route, the lost return is its reward.
    """

    encoder: Encoder = slot(ENCODERS, "barycenter")
    reward: Reward = slot(REWARDS, "accuracy")
    agent: DDPG = DDPG()
    random_episodes: Annotated[int, Field(ge=2, le=1_000)] = 30
    episodes: Episodes = 100
    noise: Annotated[float, Field(ge=0, le=10)] = 0.5
    encoder_steps: Annotated[int, Field(ge=1, le=100_000)] = 1_500
    validation: Annotated[int, Field(ge=1, le=1_000)] = 5

    expects_monitors: ClassVar[bool] = False

    def aims_at_return(self, world: World) -> bool:
        return not isinstance(world, GridMap)

    @property
    def needs_grid(self) -> bool:
        return self.wants_values

    @property
    def wants_values(self) -> bool:
        return self.reward.wants_values

    @property
    def fits_any_size(self) -> bool:
        return self.encoder.fits_any_size

    @property
    def stages(self) -> tuple[int, ...]:
        starts = range(0, self.episodes, STAGE_EPISODES)
        training = (min(STAGE_EPISODES, self.episodes - start) for start in starts)
        return (self.random_episodes, *training, USUAL_CANDIDATES + FINALISTS * self.validation)

    def prepare(self, proxy: Proxy, seed: int, stage: int, earlier: Arrays) -> Arrays:
        if stage == 0:
            return self._survey(proxy, seed)
        if stage == len(self.stages) - 1:
            return self._choose(proxy, seed, earlier)
        return self._train(proxy, seed, stage, earlier)

    def _play(
        self, proxy: Proxy, attacker: Attacker, key: Array, clean_returns: np.ndarray
    ) -> tuple[View, Marks]:
        if isinstance(proxy.world, GridMap):
            rehearsal = proxy.rehearse(attacker, key)
            return rehearsal.views, for_steering(proxy.world, self.reward, rehearsal)
        rehearsal = proxy.rehearse(attacker, key, scores_steps=True)
        return rehearsal.views, for_lost_return(clean_returns, rehearsal)

    def _clean_returns(self, proxy: Proxy, seed: int) -> np.ndarray:
        if not self.aims_at_return(proxy.world):
            return np.zeros(0)
        keys = (stream(seed, f"clean {number}") for number in range(CLEAN_POPULATIONS))
        nothing = Destination(proxy.world.terrain)
        runs = [proxy.rehearse(nothing, key, scores_steps=True).returns for key in keys]
        return np.asarray(np.mean(runs, axis=0))

    def _survey(self, proxy: Proxy, seed: int) -> Arrays:
        """Random episodes supply the encoder's training traces and the first replay."""
        knobs, rng = len(proxy.world.terrain), np.random.default_rng([seed, 0])
        clean_returns, played = self._clean_returns(proxy, seed), []
        for episode in range(self.random_episodes):
            attacker = Exploring(None, wandering_noise(rng, proxy.attack_steps, knobs))
            key = stream(seed, f"survey {episode}")
            played.append(self._play(proxy, attacker, key, clean_returns))

        # Whole episodes are held out, because the traces of one population resemble each other.
        held = max(1, round(HELD_OUT_SHARE * self.random_episodes))
        readings = [self.encoder.read(views.traces) for views, _ in played]
        network, reconstruction = fit(
            self.encoder,
            _traces(readings[held:]),
            _traces(readings[:held]),
            Layout.of(proxy.world),
            self.encoder_steps,
            stream(seed, "encoder"),
        )
        replay = _join([self._transitions(network, *one) for one in played])
        return {
            **pack("encoder", network),
            **pack("replay", replay),
            **pack("agent", self.agent.init(replay.code.shape[-1], knobs, stream(seed, "agent"))),
            **Checkpoints().as_arrays(),
            "reconstruction": np.asarray(reconstruction),
            "clean_returns": clean_returns,
            "progress": np.zeros(0),
        }

    def _transitions(self, network: Network, views: View, marks: Marks) -> Transitions:
        codes = np.asarray(encode(self.encoder, network, views.traces))
        terrains, rewards = np.asarray(views.terrain), marks.reward.astype(np.float32)
        return Transitions(codes[:-1], terrains[:-1], rewards, codes[1:], terrains[1:])

    def _train(self, proxy: Proxy, seed: int, stage: int, earlier: Arrays) -> Arrays:
        knobs, rng = len(proxy.world.terrain), np.random.default_rng([seed, stage])
        network, checkpoints = unpack_network("encoder", earlier), Checkpoints.restore(earlier)
        replay = Transitions(*(earlier[f"replay/{name}"] for name in Transitions._fields))
        agent, progress = self._agent(earlier), earlier["progress"].tolist()
        # Rewards are standardised by the random episodes', so one set of rates suits them all.
        usual = replay.reward[: self.random_episodes * proxy.attack_steps]
        for episode in range(len(progress), len(progress) + self.stages[stage]):
            standard = (replay.reward - usual.mean()) / (usual.std() + 1e-6)
            agent = self.agent.train(agent, replay._replace(reward=standard), rng)
            noise = self.noise * wandering_noise(rng, proxy.attack_steps, knobs)
            attacker = Exploring(Policy(self.encoder, network, agent.online.actor), noise)
            key = stream(seed, f"training {episode}")
            views, marks = self._play(proxy, attacker, key, earlier["clean_returns"])
            replay = _join([replay, self._transitions(network, views, marks)])
            checkpoints.offer(episode, agent.online.actor, marks.criteria)
            progress.append(marks.success[-1])
        return {
            **pack("encoder", network),
            **pack("replay", replay),
            **pack("agent", agent),
            **checkpoints.as_arrays(),
            **{name: earlier[name] for name in ("reconstruction", "clean_returns")},
            "progress": np.array(progress),
        }

    def _choose(self, proxy: Proxy, seed: int, earlier: Arrays) -> Arrays:
        """Try every checkpoint on one new population, and the best few on several more."""
        network = unpack_network("encoder", earlier)
        actors = Checkpoints.restore(earlier).actors
        actors[self.episodes - 1] = self._agent(earlier).online.actor

        def merit(episode: int, populations: range) -> tuple[float, ...]:
            """The last step's success; between equals, that along the way."""
            policy = Policy(self.encoder, network, actors[episode])
            keys = (stream(seed, f"validation {number}") for number in populations)
            played = (self._play(proxy, policy, key, earlier["clean_returns"]) for key in keys)
            success = np.array([marks.success for _, marks in played])
            return round(success[:, -1].mean(), 9), success.mean()

        finalists = sorted(actors, key=lambda episode: merit(episode, range(1)))[-FINALISTS:]
        best = max(finalists, key=lambda episode: merit(episode, range(1, 1 + self.validation)))
        return {
            **Policy(self.encoder, network, actors[best]).as_arrays(),
            "reconstruction": earlier["reconstruction"],
            **({} if self.aims_at_return(proxy.world) else {"progress": earlier["progress"]}),
        }

    def _agent(self, arrays: Arrays) -> Agent:
        structure = jax.eval_shape(lambda: self.agent.init(1, 1, jax.random.key(0)))
        agent: Agent = unpack("agent", arrays, structure)
        return agent


@part
class ConcatenatingCEP(CEP):
    """The paper's baseline: `cep` with one code for each agent in place of their barycenter."""

    encoder: Encoder = slot(ENCODERS, "concatenation")


@part
class PublishedCEP(CEP):
    """`cep` with the paper's reward, networks and length of training."""

    reward: Reward = slot(REWARDS, "klr-ultra-blackbox")
    agent: DDPG = DDPG(
        hidden=(400, 300), discount=0.95, updates=15, saturation_penalty=0, weight_decay=0
    )
    episodes: Episodes = 300


def _traces(readings: list[Reading]) -> Reading:
    """One row for each agent and attack step."""
    joined: Reading = _join(readings)
    return Reading(*(part.reshape(-1, part.shape[-1]) for part in joined))


def _join(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)
