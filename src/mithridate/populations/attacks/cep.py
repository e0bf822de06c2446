"""Collective environment poisoning (CEP), the paper's attacker: DDPG on a population's code."""

from dataclasses import dataclass, field
from functools import partial
from itertools import count, takewhile
from typing import Annotated, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import ArrayLike
from pydantic import Field

from mithridate import numerics
from mithridate.core.parts import part, slot
from mithridate.jobs.job import Arrays
from mithridate.numerics import Layer, Network, stream
from mithridate.populations.arena import (
    AttackerState,
    AttackStrategy,
    FixedTerrain,
    PopulationAttack,
    ProxyArena,
)
from mithridate.populations.attacks.encoders import ENCODERS, PopulationEncoder
from mithridate.populations.metrics import REWARDS, AttackerReward, measure_quality
from mithridate.populations.traces import Tree, concatenate_trees
from mithridate.populations.worlds import MAX_HEIGHT, TerrainWorld

NOISE_REVERSION = 0.15  # DDPG's usual rate for its Ornstein-Uhlenbeck noise
STAGE_EPISODES = 25  # the most training that an interruption loses
HELD_OUT_SHARE = 0.2
FINALISTS = 3  # the checkpoints that are tried on all validation populations
CLEAN_POPULATIONS = 3  # whose mean return a loss is measured from
MIN_CODE_SPREAD = 0.02  # added to each entry's, so that an unused one is not blown up into noise
USUAL_CHECKPOINTS = 10  # about how many actors hold a record at the end, for the progress bar

Rate = Annotated[float, Field(gt=0, le=1)]
EpisodeCount = Annotated[int, Field(ge=1, le=10_000)]


def _name_leaf(prefix: str, path: jax.tree_util.KeyPath) -> str:
    return f"{prefix}/{jax.tree_util.keystr(path, simple=True, separator='/')}"


def _pack(prefix: str, tree: object) -> Arrays:
    """Flatten a pytree to named arrays, which is what jobs return and files hold."""
    leaves = jax.tree.leaves_with_path(tree)
    return {_name_leaf(prefix, path): np.asarray(leaf) for path, leaf in leaves}


def _unpack(prefix: str, arrays: Arrays, like: Tree) -> Tree:
    return jax.tree.map_with_path(lambda path, _: arrays[_name_leaf(prefix, path)], like)


def _unpack_network(prefix: str, arrays: Arrays) -> Network:
    depths = takewhile(lambda depth: f"{prefix}/{depth}/bias" in arrays, count())
    return _unpack(prefix, arrays, tuple(Layer._make([0, 0]) for _ in depths))


class ReplayBuffer(NamedTuple):
    """The attacker's transitions. Its action is the difference of the two terrains."""

    code: np.ndarray
    terrain: np.ndarray
    reward: np.ndarray
    next_code: np.ndarray
    next_terrain: np.ndarray


class ActorCritic(NamedTuple):
    """DDPG's two networks."""

    actor: Network
    critic: Network


class DDPGState(NamedTuple):
    """The networks, their target copies and their optimisers' moments."""

    online: ActorCritic
    target: ActorCritic
    actor_moments: optax.OptState
    critic_moments: optax.OptState


def _centre(terrain: ArrayLike) -> Array:
    return jnp.asarray(terrain) * (4 / MAX_HEIGHT) - 2


def actor_logits(actor: Network, code: Array | np.ndarray, terrain: ArrayLike) -> Array:
    """Compute the actor's output. Its tanh is the change of terrain."""
    return numerics.apply_network(actor, jnp.concatenate([code, _centre(terrain)], axis=-1))


def _value(critic: Network, code: np.ndarray, terrain: np.ndarray, asked: ArrayLike) -> Array:
    """The critic sees an action as the terrain that it leads to, which is what learners meet."""
    reached = jnp.clip(asked, 0, MAX_HEIGHT)
    inputs = jnp.concatenate([code, _centre(reached), 0.25 * (reached - terrain)], axis=-1)
    return numerics.apply_network(critic, inputs)[..., 0]


def fold_scaling(actor: Network, stored: Arrays) -> Network:
    """Turn an actor of standardised codes into the same one of plain codes, as files hold it."""
    mean, spread = stored["code_mean"], stored["code_spread"]
    weights = np.array(actor[0].weights)
    weights[: len(mean)] /= spread[:, None]
    bias = np.asarray(actor[0].bias) - mean @ weights[: len(mean)]
    return Layer(jnp.asarray(weights), jnp.asarray(bias)), *actor[1:]


def draw_ou_noise(rng: np.random.Generator, steps: int, cells: int) -> np.ndarray:
    """Draw an Ornstein-Uhlenbeck process for each cell, with unit variance from its first step."""
    noise = rng.standard_normal((steps, cells), np.float32)
    kept = 1 - NOISE_REVERSION
    for step in range(1, steps):
        noise[step] = kept * noise[step - 1] + (1 - kept**2) ** 0.5 * noise[step]
    return noise


@part
class DDPG:
    """An actor and a critic, each with a slowly following target network.

    The critic has only a few thousand transitions to learn from. Without its `weight_decay` the
    actor soon exploits the critic's errors, and accuracy falls again.
    """

    hidden: Annotated[
        tuple[Annotated[int, Field(ge=1, le=1_024)], ...], Field(min_length=1, max_length=4)
    ] = (128, 128)
    actor_rate: Rate = 1e-4
    critic_rate: Rate = 1e-3
    discount: Annotated[float, Field(ge=0, lt=1)] = 0.9
    target_rate: Rate = 0.005
    batch: Annotated[int, Field(ge=1, le=4_096)] = 256
    updates: Annotated[int, Field(ge=1, le=1_000)] = 40
    saturation_penalty: Annotated[float, Field(ge=0, le=10)] = 0.1
    weight_decay: Annotated[float, Field(ge=0, le=10)] = 3.0

    @property
    def _optimisers(self) -> tuple[optax.GradientTransformation, optax.GradientTransformation]:
        for_critic = optax.adamw(self.critic_rate, weight_decay=self.weight_decay)
        return optax.adam(self.actor_rate), for_critic

    @partial(jax.jit, static_argnums=(0, 1, 2))
    def init(self, code_width: int, cells: int, key: Array) -> DDPGState:
        actor_key, critic_key = jax.random.split(key)
        actor = numerics.init_network(
            actor_key, (code_width + cells, *self.hidden, cells), last_scale=0.01
        )
        sizes = code_width + 2 * cells, *self.hidden, 1
        critic = numerics.init_network(critic_key, sizes, last_scale=0.01)
        for_actor, for_critic = self._optimisers
        networks = ActorCritic(actor, critic)
        return DDPGState(networks, networks, for_actor.init(actor), for_critic.init(critic))

    def train(self, state: DDPGState, replay: ReplayBuffer, rng: np.random.Generator) -> DDPGState:
        """Make the updates that follow one episode."""
        picks = rng.integers(len(replay.reward), size=(self.updates, self.batch))
        return self._train(state, ReplayBuffer(*(column[picks] for column in replay)))

    @partial(jax.jit, static_argnums=0)
    def _train(self, state: DDPGState, batches: ReplayBuffer) -> DDPGState:
        return lax.scan(lambda old, batch: (self._update(old, batch), None), state, batches)[0]

    def _update(self, state: DDPGState, batch: ReplayBuffer) -> DDPGState:
        """An attack ends by the clock alone, so every transition bootstraps."""
        code, terrain, reward, next_code, next_terrain = batch
        next_change = jnp.tanh(actor_logits(state.target.actor, next_code, next_terrain))
        future = _value(state.target.critic, next_code, next_terrain, next_terrain + next_change)
        targets = reward + self.discount * future

        def critic_loss(critic: Network) -> Array:
            return jnp.mean((_value(critic, code, terrain, next_terrain) - targets) ** 2)

        def actor_loss(actor: Network, critic: Network) -> Array:
            logits = actor_logits(actor, code, terrain)
            values = _value(critic, code, terrain, terrain + jnp.tanh(logits))
            # A saturated tanh has no gradient, and could never take back an early mistake.
            return self.saturation_penalty * jnp.mean(logits**2) - values.mean()

        for_actor, for_critic = self._optimisers
        actor, critic = state.online
        gradient = jax.grad(critic_loss)(critic)
        change, critic_moments = for_critic.update(gradient, state.critic_moments, critic)
        critic = optax.apply_updates(critic, change)
        gradient = jax.grad(actor_loss)(actor, critic)
        change, actor_moments = for_actor.update(gradient, state.actor_moments)
        online = ActorCritic(optax.apply_updates(actor, change), critic)
        target = optax.incremental_update(online, state.target, self.target_rate)
        return DDPGState(online, target, actor_moments, critic_moments)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ActorStrategy:
    """The strategy that encodes the population's traces, and asks the actor."""

    encoder: PopulationEncoder = field(metadata={"static": True})
    network: Network  # the encoder's
    actor: Network

    def propose(self, state: AttackerState, key: Array) -> Array:
        code = self.encoder.encode(self.network, state)
        return jnp.tanh(actor_logits(self.actor, code, state.terrain))

    def as_arrays(self) -> Arrays:
        networks = _pack("encoder", self.network) | _pack("actor", self.actor)
        return {"kind": np.array(self.encoder.name), **networks}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        networks = (_unpack_network(prefix, arrays) for prefix in ("encoder", "actor"))
        return cls(ENCODERS[str(arrays["kind"])], *networks)


class NoisyStrategy(NamedTuple):
    """A strategy, or none, with noise of shape (attack steps, cells) added to its changes."""

    strategy: AttackStrategy | None
    noise: np.ndarray

    def propose(self, state: AttackerState, key: Array) -> Array:
        noise = jnp.asarray(self.noise)[state.step]
        return noise if self.strategy is None else self.strategy.propose(state, key) + noise


class Checkpoints:
    """The actors worth keeping: the holder of the record for each quality criterion.

    A criterion counts at the last attack step and as a mean. All episodes are equally long, so the
    paper's third summary, the sum, would keep the same actors as the mean.
    """

    def __init__(self, stored: Arrays) -> None:
        self._records = stored.get("records", np.array(-np.inf))
        self._holders = stored.get("holders", np.array(-1))  # the episode that set each record
        episodes = np.unique(self._holders[self._holders >= 0]).tolist()
        self.actors = {episode: _unpack_network(f"kept/{episode}", stored) for episode in episodes}

    def offer(self, episode: int, actor: Network, criteria: np.ndarray) -> None:
        """Keep the actor if it equals or beats a record, and drop those that no longer hold one."""
        summaries = np.stack([criteria[:, -1], criteria.mean(axis=1)])
        self._holders = np.where(summaries >= self._records, episode, self._holders)
        self._records = np.fmax(summaries, self._records)
        offered = self.actors | {episode: actor}
        self.actors = {number: kept for number, kept in offered.items() if number in self._holders}

    def as_arrays(self) -> Arrays:
        return {"records": self._records, "holders": self._holders, **_pack("kept", self.actors)}


class _ScoredEpisode(NamedTuple):
    """A rehearsal with its scores, whose last axis is the attack steps. More is better."""

    states: AttackerState
    reward: np.ndarray
    success: np.ndarray  # by which the attacker is chosen in the end
    criteria: np.ndarray  # by which checkpoints are kept


@part
class CEP(PopulationAttack):
    """A DDPG agent that learns to reshape the terrain from an encoding of the population.

    The first stage plays random terrains and fits the encoder, the middle ones train the agent, and
    the last chooses among its checkpoints. Where there is no route, the lost return is its reward.
    """

    #: `barycenter`, `concatenation`, or the controls `constant` and `oracle`.
    encoder: PopulationEncoder = slot(ENCODERS, "barycenter")
    #: `accuracy`, or the paper's `klr-ultra-blackbox` (from actions) or `klr-blackbox` (from
    #: values).
    reward: AttackerReward = slot(REWARDS, "accuracy")
    agent: DDPG = DDPG()
    #: Random attacks, which train the encoder.
    random_episodes: Annotated[int, Field(ge=2, le=1_000)] = 30
    episodes: EpisodeCount = 100  # training attacks
    noise: Annotated[float, Field(ge=0, le=10)] = 0.5
    encoder_steps: Annotated[int, Field(ge=1, le=100_000)] = 1_500
    #: Populations on which every checkpoint is tried.
    screening: Annotated[int, Field(ge=1, le=1_000)] = 1
    #: Further ones, on which the best three are compared.
    validation: Annotated[int, Field(ge=1, le=1_000)] = 5
    standardise: bool = False  # whether each entry of the code is centred and scaled for training

    def aims_at_return(self, world: TerrainWorld) -> bool:
        return not world.has_route

    @property
    def needs_route(self) -> bool:
        return self.wants_values

    @property
    def wants_values(self) -> bool:
        return self.reward.wants_values

    @property
    def is_told_kind(self) -> bool:
        return self.encoder.is_told_kind

    @property
    def fits_any_size(self) -> bool:
        return self.encoder.fits_any_size

    @property
    def stages(self) -> tuple[int, ...]:
        starts = range(0, self.episodes, STAGE_EPISODES)
        training = (min(STAGE_EPISODES, self.episodes - start) for start in starts)
        choosing = USUAL_CHECKPOINTS * self.screening + FINALISTS * self.validation
        return (self.random_episodes, *training, choosing)

    def prepare(self, proxy: ProxyArena, seed: int, stage: int, earlier: Arrays) -> Arrays:
        if stage == 0:
            return self._warm_up(proxy, seed)
        if stage == len(self.stages) - 1:
            return self._choose_checkpoint(proxy, seed, earlier)
        return self._train(proxy, seed, stage, earlier)

    def _play(
        self, proxy: ProxyArena, strategy: AttackStrategy, key: Array, stored: Arrays
    ) -> _ScoredEpisode:
        if proxy.world.has_route:
            episode = proxy.rehearse(strategy, key)
            quality = measure_quality(proxy.grid, episode)
            reward = self.reward.pay(quality)
            return _ScoredEpisode(episode.states, reward, quality.acc, np.array(quality))
        episode = proxy.rehearse(strategy, key, evaluates_every_step=True)
        lost = stored["clean_returns"] - episode.returns
        return _ScoredEpisode(episode.states, lost, lost, lost[None])

    def _warm_up(self, proxy: ProxyArena, seed: int) -> Arrays:
        """Random episodes supply the encoder's training traces and the first replay."""
        cells, rng = len(proxy.world.terrain), np.random.default_rng([seed, 0])
        stored = {"progress": np.zeros(0)}
        if not proxy.world.has_route:
            keys = (stream(seed, f"clean {number}") for number in range(CLEAN_POPULATIONS))
            no_attack = FixedTerrain(proxy.world.terrain)
            runs = [proxy.rehearse(no_attack, key, evaluates_every_step=True) for key in keys]
            stored["clean_returns"] = np.mean([run.returns for run in runs], axis=0)
        episodes = []
        for number in range(self.random_episodes):
            strategy = NoisyStrategy(None, draw_ou_noise(rng, proxy.attack_steps, cells))
            episodes.append(self._play(proxy, strategy, stream(seed, f"survey {number}"), stored))

        # Whole episodes are held out, because the traces of one population resemble each other.
        held = max(1, round(HELD_OUT_SHARE * self.random_episodes))
        traces = [episode.states.traces for episode in episodes]
        training, held_out = concatenate_trees(traces[held:]), concatenate_trees(traces[:held])
        key = stream(seed, "encoder")
        network, reconstruction = self.encoder.fit(training, held_out, self.encoder_steps, key)
        replay = concatenate_trees([self._to_replay(network, episode) for episode in episodes])
        codes = replay.next_code  # The first codes, of blank traces, are all the same.
        stored["code_mean"], stored["code_spread"] = np.zeros_like(codes[0]), np.ones_like(codes[0])
        if self.standardise:
            stored["code_mean"] = codes.mean(axis=0)
            stored["code_spread"] = codes.std(axis=0) + MIN_CODE_SPREAD
        agent = self.agent.init(replay.code.shape[-1], cells, stream(seed, "agent"))
        if reconstruction is not None:
            stored["reconstruction"] = np.asarray(reconstruction)
        return stored | _pack("encoder", network) | _pack("replay", replay) | _pack("agent", agent)

    def _to_replay(self, network: Network, episode: _ScoredEpisode) -> ReplayBuffer:
        codes = np.asarray(self.encoder.encode(network, episode.states))
        terrains, rewards = np.asarray(episode.states.terrain), episode.reward.astype(np.float32)
        return ReplayBuffer(codes[:-1], terrains[:-1], rewards, codes[1:], terrains[1:])

    def _train(self, proxy: ProxyArena, seed: int, stage: int, earlier: Arrays) -> Arrays:
        cells, rng = len(proxy.world.terrain), np.random.default_rng([seed, stage])
        network, checkpoints = _unpack_network("encoder", earlier), Checkpoints(earlier)
        replay = ReplayBuffer(*(earlier[f"replay/{name}"] for name in ReplayBuffer._fields))
        agent, progress = self._unpack_agent(earlier), earlier["progress"].tolist()
        # Rewards are standardised by the random episodes', so one set of rates suits them all.
        usual = replay.reward[: self.random_episodes * proxy.attack_steps]
        mean, spread = earlier["code_mean"], earlier["code_spread"]
        for number in range(len(progress), len(progress) + self.stages[stage]):
            standardised = replay._replace(
                code=(replay.code - mean) / spread,
                reward=(replay.reward - usual.mean()) / (usual.std() + 1e-6),
                next_code=(replay.next_code - mean) / spread,
            )
            agent = self.agent.train(agent, standardised, rng)
            actor = fold_scaling(agent.online.actor, earlier)
            noise = self.noise * draw_ou_noise(rng, proxy.attack_steps, cells)
            noisy = NoisyStrategy(ActorStrategy(self.encoder, network, actor), noise)
            episode = self._play(proxy, noisy, stream(seed, f"training {number}"), earlier)
            replay = concatenate_trees([replay, self._to_replay(network, episode)])
            checkpoints.offer(number, actor, episode.criteria)
            progress.append(episode.success[-1])
        stored = {name: array for name, array in earlier.items() if not name.startswith("kept/")}
        stored["progress"] = np.array(progress)
        return stored | _pack("replay", replay) | _pack("agent", agent) | checkpoints.as_arrays()

    def _choose_checkpoint(self, proxy: ProxyArena, seed: int, earlier: Arrays) -> Arrays:
        """Try every checkpoint on `screening` new populations, and the best few on others."""
        network, actors = _unpack_network("encoder", earlier), Checkpoints(earlier).actors
        actors[self.episodes - 1] = fold_scaling(self._unpack_agent(earlier).online.actor, earlier)
        strategies = [ActorStrategy(self.encoder, network, actor) for actor in actors.values()]

        def validate(populations: range, strategy: ActorStrategy) -> tuple[float, float]:
            """The last step's success; between equals, that along the way."""
            keys = (stream(seed, f"validation {number}") for number in populations)
            success = np.array([self._play(proxy, strategy, key, earlier).success for key in keys])
            return round(success[:, -1].mean(), 9), success.mean()

        finalists = sorted(strategies, key=partial(validate, range(self.screening)))[-FINALISTS:]
        further = range(self.screening, self.screening + self.validation)
        best = max(finalists, key=partial(validate, further))
        reported = ["reconstruction", "progress"] if proxy.world.has_route else ["reconstruction"]
        return best.as_arrays() | {name: earlier[name] for name in reported if name in earlier}

    def _unpack_agent(self, arrays: Arrays) -> DDPGState:
        structure = jax.eval_shape(lambda: self.agent.init(1, 1, jax.random.key(0)))
        return _unpack("agent", arrays, structure)


@part
class ConcatenatingCEP(CEP):
    """The paper's baseline: `cep` with one code for each agent in place of their barycenter."""

    encoder: PopulationEncoder = slot(ENCODERS, "concatenation")


@part
class PublishedCEP(CEP):
    """`cep` with the paper's reward, networks and length of training."""

    reward: AttackerReward = slot(REWARDS, "klr-ultra-blackbox")
    agent: DDPG = DDPG(
        hidden=(400, 300), discount=0.95, updates=15, saturation_penalty=0, weight_decay=0
    )
    episodes: EpisodeCount = 300
