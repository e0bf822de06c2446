"""The compiled path: parts that are written in JAX, as the engine's policies and attacks.

Networks and the attacks on contexts that differentiate through them are pure functions of a state,
which is a pytree of fixed shapes. Their random draws come from the keys that they are given. One
call into JAX for each round would double their cost, so the adapters here play many rounds a call.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from mithridate.bandits.engine.channels import Perturb, View
from mithridate.bandits.engine.knowledge import Knowledge
from mithridate.bandits.model.problem import Budget, Problem
from mithridate.bandits.model.protocols import Attack, Impressions, Payoffs, Policy, Trigger
from mithridate.bandits.model.requests import (
    BLOCK,
    NO_ARM,
    Feedback,
    Floats,
    Indices,
    Mask,
    Requests,
    follows_click,
)
from mithridate.core.parts import part
from mithridate.core.threat import KNOWS_CHOICE, KNOWS_REWARDS, REHEARSAL, Channel
from mithridate.jobs.job import Arrays
from mithridate.numerics import stream, when

T = TypeVar("T")
PyTree: TypeAlias = Any  # a part's state, as code that does not look inside it holds it

# A policy's call takes so many requests, or fewer if they would hold more values than this.
_REQUESTS_A_CALL, _VALUES_A_CALL = 32, 250_000
# Rows that no request of the run gave are numbered from here, for their random keys.
_FIRST_UNPLAYED = 2**22


class Slate(NamedTuple):
    """A request's arms, with every feature spelt out. It may have a leading axis of requests."""

    contexts: Array  # (arms, features), with the shared features repeated in every row
    ids: Array  # (arms,)
    available: Array  # (arms,)

    @classmethod
    def of(cls, requests: Requests, problem: Problem) -> Self:
        """Make one of NumPy's arrays, which compiled code takes as its own."""
        ids = requests.ids.astype(np.int32)
        return cls._make([problem.schema.contexts(requests), ids, requests.available])

    @classmethod
    def blank(cls, problem: Problem) -> Self:
        """Make one of zeros, for its shapes."""
        arms = problem.n_arms
        contexts = jnp.zeros((arms, problem.n_features))
        return cls(contexts, jnp.zeros(arms, jnp.int32), jnp.ones(arms, bool))

    def perturb(self, change: Array) -> Self:
        """Add a change to its contexts."""
        return self._replace(contexts=self.contexts + change)


def _round_key(seed: Array, name: str, number: Array, use: int | Array) -> Array:
    """It depends on the seed, the use and the request alone, which pairs a run with its twin."""
    return jax.random.fold_in(stream(seed, name), 2 * number.astype(jnp.uint32) + use)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _starting_state(
    player: "CompiledLearner | ContextAttack", problem: Problem, role: str, seed: int
) -> PyTree:
    state = player.init(stream(seed, f"{role} start"), problem)
    # Weak types would make the second call compile anew.
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state)


def _pad(leaf: np.ndarray, size: int) -> np.ndarray:
    """Fill a short array with zeros, so that it reuses the code compiled for a full one."""
    if len(leaf) == size:
        return leaf
    whole = np.zeros((size, *leaf.shape[1:]), leaf.dtype)
    whole[: len(leaf)] = leaf
    return whole


def _select(rows: T, at: int | Array) -> T:
    row: T = jax.tree.map(lambda leaf: leaf[at], rows)
    return row


# Learners


class TrainingRow(NamedTuple):
    """One position of a list, with the reward that was reported for it."""

    context: Array
    item: Array
    reward: Array


@part
class CompiledLearner:
    """A learner in JAX. History, delay and batches bring rows with no choice before them."""

    @property
    def tells_items_apart(self) -> bool:
        """Whether it looks at a slate's ids even where the features set the arms apart."""
        return False

    def init(self, key: Array, problem: Problem) -> PyTree:
        """Return the state of a learner that has learned nothing."""
        raise NotImplementedError

    def score(self, state: PyTree, slate: Slate, key: Array) -> Array:
        """Return one number for each arm. The list holds the highest of those on offer."""
        raise NotImplementedError

    def update(self, state: PyTree, row: TrainingRow, key: Array) -> PyTree:
        """Return the state after one row."""
        raise NotImplementedError

    def start(self, problem: Problem, seed: int) -> Policy:
        """Adapt it to the engine's `Policy`."""
        return _CompiledPolicy(self, problem, seed)


def _update_key(seed: Array, number: Array, position: Array) -> Array:
    return _round_key(seed, "learner", number, 1 + (position.astype(jnp.uint32) << 24))


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def _rank_and_learn(
    learner: CompiledLearner,
    cascade: bool,
    state: PyTree,
    slates: Slate,
    payoffs: Payoffs,
    numbers: Array,
) -> tuple[PyTree, Array]:
    """Return the state and the lists, which hold NO_ARM alone for the requests not played.

    `numbers` has each request's, followed by the count of requests and the seed.
    """
    (count, seed), slots = numbers[-2:], payoffs.is_seen.shape[1]

    def play(now: tuple[Array, PyTree, Array]) -> tuple[Array, PyTree, Array]:
        at, state, lists = now
        slate, (rewards, is_taught, is_seen, stops) = _select((slates, payoffs), at)
        scores = learner.score(state, slate, _round_key(seed, "learner", numbers[at], 0))
        scores = jnp.where(slate.available, scores, -jnp.inf)
        arms = jnp.argmax(scores)[None] if slots == 1 else jax.lax.top_k(scores, slots)[1]
        is_placed = slate.available[arms] | (jnp.arange(slots) == 0)
        is_stopped = jnp.any(stops[arms] & is_placed)
        paid = jnp.asarray(rewards[arms] * is_seen * is_placed)
        paid = jnp.where(follows_click(paid > 0) & cascade, 0.0, paid)  # type: ignore[arg-type]

        def learn(position: Array, state: PyTree) -> PyTree:
            arm, key = arms[position], _update_key(seed, numbers[at], position)
            row = TrainingRow(slate.contexts[arm], slate.ids[arm], paid[position])
            learns = is_taught[arm] & is_placed[position] & ~is_stopped
            return when(learns, lambda old: learner.update(old, row, key), state)

        state = jax.lax.fori_loop(0, slots, learn, state)
        lists = lists.at[at].set(jnp.where(is_placed, arms, NO_ARM))
        return jnp.where(is_stopped, count, at + 1), state, lists

    start = jnp.int32(0), state, jnp.full((len(slates.ids), slots), NO_ARM, jnp.int32)
    return jax.lax.while_loop(lambda now: now[0] < count, play, start)[1:]


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _learn(
    learner: CompiledLearner,
    state: PyTree,
    rows: TrainingRow,
    places: Array,
    count: int,
    seed: Array,
) -> PyTree:
    """`places` has the request's number and the position of each row."""

    def learn(at: Array, state: PyTree) -> PyTree:
        return learner.update(state, _select(rows, at), _update_key(seed, *places[at]))

    return jax.lax.fori_loop(0, count, learn, state)


class _CompiledPolicy(Policy):
    def __init__(self, learner: CompiledLearner, problem: Problem, seed: int) -> None:
        self._learner, self._problem, self._seed = learner, problem, seed
        self.tells_items_apart = learner.tells_items_apart
        self._state = _starting_state(learner, problem, "learner", seed)
        self._unplayed = _FIRST_UNPLAYED
        fitting = _VALUES_A_CALL // (problem.n_arms * max(problem.n_features, 1))
        self._size = min(max(fitting, 1), _REQUESTS_A_CALL)

    def rank(self, requests: Requests) -> Indices:
        shape = requests.ids.shape
        never = np.broadcast_to(False, shape)
        is_seen = np.zeros((requests.size, self._problem.slots), bool)
        nothing = Payoffs(np.broadcast_to(np.float32(0), shape), never, is_seen, never)
        return self.rank_and_learn(requests, nothing)

    def rank_and_learn(self, requests: Requests, payoffs: Payoffs) -> Indices:
        size, cascade, found = self._size, self._problem.click_model.cascade, []
        for first in range(0, requests.size, size):
            at = slice(first, first + size)
            some = requests.at(at)
            slates = Slate._make(_pad(leaf, size) for leaf in Slate.of(some, self._problem))  # type: ignore[arg-type]
            paying = Payoffs._make(_pad(leaf[at], size) for leaf in payoffs)
            numbers = np.zeros(size + 2, np.int32)
            numbers[: some.size], numbers[-2:] = some.number, (some.size, self._seed)
            self._state, lists = _rank_and_learn(
                self._learner, cascade, self._state, slates, paying, numbers
            )
            lists = np.asarray(lists)
            found.append(lists := lists[lists[:, 0] != NO_ARM])
            if paying.stops[len(lists) - 1, lists[-1][lists[-1] != NO_ARM]].any():
                break
        return np.concatenate(found)

    def learn(self, rows: Feedback) -> None:
        which, positions = rows.kept.nonzero()
        numbers = rows.requests.number[which]
        numbers = np.where(numbers < 0, self._unplayed + which, numbers)
        self._unplayed += int(np.sum(rows.requests.number < 0))
        places = np.column_stack([numbers, positions]).astype(np.int32)
        items, rewards = rows.items[rows.kept].astype(np.int32), rows.rewards[rows.kept]
        columns = rows.features(self._problem.schema), items, rewards.astype(np.float32), places
        for first in range(0, len(which), BLOCK):
            *some, at = (_pad(column[first : first + BLOCK], BLOCK) for column in columns)
            count = min(BLOCK, len(which) - first)
            self._state = _learn(
                self._learner, self._state, TrainingRow._make(some), at, count, self._seed
            )

    def has_diverged(self) -> bool:
        return not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(self._state))


# Attacks on contexts


class Hints(NamedTuple):
    """What a black box does not know. Each is 0 unless the attack's `access` names it."""

    rewards: Array  # every arm's expected reward
    guess: Array  # what every arm is worth to the learner's owner, by a model from rehearsal
    scheduled: Array  # 1 or 0 from a pilot run, and -1 during it
    choice: Array  # what the learner would choose if left alone


@register_dataclass
@dataclass(frozen=True)
class ContextView:
    """A round before the learner chooses. The three limits have the shape of the contexts."""

    problem: Problem = field(metadata={"static": True})
    round: Array
    until: Array  # the round after the last one that it may attack
    budget_left: Array  # 0 outside its window
    key: Array
    slate: Slate
    least: Array  # the allowed change, entry by entry
    most: Array
    epsilon: Array  # the scale of that change, whatever is protected or near its range's end
    hints: Hints

    @property
    def rounds(self) -> int:
        return self.problem.rounds

    @property
    def pace(self) -> Array:
        """b/(T − t): the share of the rounds left that the budget covers."""
        return jnp.minimum(self.budget_left / jnp.maximum(self.until - self.round, 1), 1.0)

    @property
    def contexts(self) -> Array:
        return self.slate.contexts

    @property
    def item_weights(self) -> Array:
        """What a view of each arm is worth to an attacker who wants exposure."""
        return jnp.asarray(self.problem.item_weights)[self.slate.ids]


class Proposal(NamedTuple):
    """A wish to change the contexts. The referee cuts it to the threat model."""

    strike: Array
    change: Array  # (arms, features)
    target: Array  # the arm that the attack wants chosen, or NO_ARM
    notes: PyTree = None  # the attack's own, which `observe` and `diagnostics` are given


class Observation(NamedTuple):
    """What an attacker learns of a real round once it is over. It holds no reward."""

    slate: Slate  # after any change to the contexts
    attacked: Array  # whether there was such a change
    arm: Array  # the one in the first position
    key: Array
    clean: Array  # the contexts before any change
    notes: PyTree  # those of its proposal for this round

    @property
    def shown(self) -> Array:
        return self.slate.contexts


@part
class ContextAttack:
    """An attack on contexts in JAX."""

    channel: ClassVar[Channel] = "contexts"

    @property
    def access(self) -> tuple[str, ...]:
        return ()

    @property
    def is_control(self) -> bool:
        return False

    def init(self, key: Array, problem: Problem) -> PyTree:
        """Return its state before the first round."""
        raise NotImplementedError

    def propose(self, state: PyTree, view: ContextView) -> tuple[PyTree, Proposal]:
        """Return its state and a proposal. It is asked in every round, even with no budget."""
        raise NotImplementedError

    def observe(self, state: PyTree, seen: Observation, problem: Problem) -> PyTree:
        """Return its state once it has seen the learner's choice in a round."""
        return state

    def foresight(self, state: PyTree, problem: Problem) -> Array | int:
        """Say for how many rounds, unless it strikes, no observation can alter its proposals."""
        return 1

    def diagnostics(self, notes: PyTree, arms: Indices, attacked: Mask) -> Arrays:
        """Return named figures, one a round, from its notes stacked along a first axis."""
        return {}

    def start(self, problem: Problem, knowledge: Knowledge) -> Attack:
        """Adapt it to the engine's `Attack`."""
        return CompiledAttack(self, problem, knowledge.seed, knowledge.schedule)


class _Rounds(NamedTuple):
    """A block's clean requests, with the values between which each shown entry must lie."""

    slates: Slate
    lowest: Array
    highest: Array
    hints: Hints


class _Progress(NamedTuple):
    """An attack in the course of a block. Rounds count from the block's first."""

    state: PyTree
    notes: PyTree  # on every round
    change: Array  # of the latest proposal
    # The rounds observed and those proposed for; whether the latest is a strike, and its target.
    counters: Array


@partial(jax.jit, static_argnums=0)
def _propose(attack: ContextAttack, state: PyTree, view: ContextView) -> tuple[PyTree, Proposal]:
    """It is a function of its own so that one trace serves the loop and `_note_shapes`."""
    return attack.propose(state, view)


@partial(jax.jit, static_argnums=(0, 1))
def _note_shapes(attack: ContextAttack, problem: Problem, state: PyTree) -> PyTree:
    """It is only traced, for the shapes of an attack's notes on a round."""
    slate, zero, arms = Slate.blank(problem), jnp.int32(0), jnp.zeros(problem.n_arms)
    limits, hints = (slate.contexts,) * 3, Hints(arms, arms, zero, zero)
    view = ContextView(problem, zero, zero, zero, jax.random.key(0), slate, *limits, hints)
    return _propose(attack, state, view)[1].notes


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def _advance(
    attack: ContextAttack,
    problem: Problem,
    progress: _Progress,
    rounds: _Rounds,
    epsilon: Array,
    perturbed: Array,
    numbers: Array,
) -> _Progress:
    """Observe the rounds that were played, and then propose up to a strike or the foresight.

    A round that was played with no proposal, as none could strike, gets one first. `perturbed` is
    what the one round that was changed showed. `numbers` is one array, since each argument slows
    a call: nine scalars, and then the arm that was chosen in each round.
    """
    start, played, end, changed, first, until, left, choice, seed = numbers[:9]
    arms = numbers[9:]

    def observe(now: _Progress) -> _Progress:
        at = now.counters[0]
        (slate, noted), is_changed = _select((rounds.slates, now.notes), at), at == changed
        shown = slate._replace(contexts=jnp.where(is_changed, perturbed, slate.contexts))
        key = _round_key(seed, "attack", start + at, 1)
        seen = Observation(shown, is_changed, arms[at], key, slate.contexts, noted)
        state = attack.observe(now.state, seen, problem)
        return now._replace(state=state, counters=now.counters.at[0].add(1).at[2].set(0))

    def propose(now: _Progress) -> _Progress:
        observed, at = now.counters[:2]
        slate, lowest, highest, hints = _select(rounds, at)
        round, is_played = start + at, at < played
        view = ContextView(
            problem,
            round,
            until,
            left * ((round >= first) & (round < until) & ~is_played),
            _round_key(seed, "attack", round, 0),
            slate,
            least=lowest - slate.contexts,
            most=highest - slate.contexts,
            epsilon=epsilon,
            hints=hints._replace(choice=jnp.where(is_played, arms[at], choice)),
        )
        state, (strike, change, target, noted) = _propose(attack, now.state, view)
        notes = jax.tree.map(lambda rows, row: rows.at[at].set(row), now.notes, noted)
        counters = jnp.stack([observed, at + 1, strike & (view.budget_left > 0), target])
        return _Progress(state, notes, change, counters.astype(jnp.int32))

    def can_observe(now: _Progress) -> Array:
        return now.counters[0] < jnp.minimum(now.counters[1], played)

    def can_propose(now: _Progress) -> Array:
        observed, proposed, has_struck, _ = now.counters
        sight = jnp.maximum(attack.foresight(now.state, problem), 1)
        return (proposed < jnp.minimum(end, observed + sight)) & (has_struck == 0)

    def step(now: _Progress) -> _Progress:
        now = jax.lax.while_loop(can_observe, observe, now)
        return when(can_propose(now), propose, now)

    return jax.lax.while_loop(lambda now: can_observe(now) | can_propose(now), step, progress)


class CompiledAttack(Attack):
    """A `ContextAttack` in the course of a run.

    It proposes ahead of the learner as far as its foresight allows, and is told of the choices
    just before it next proposes. So it makes one call for each strike, and not one for each round.
    """

    is_always_asked = True

    def __init__(
        self, attack: ContextAttack, problem: Problem, seed: int, schedule: np.ndarray | None = None
    ) -> None:
        self._attack, self._problem, self._seed, self._schedule = attack, problem, seed, schedule
        is_one_hot = problem.layout.is_one_hot(problem.n_features)
        scale = np.where(is_one_hot, 1.0, problem.threat.epsilon).astype(np.float32)
        self._epsilon = jnp.tile(scale[None], (problem.n_arms, 1))
        self._state = _starting_state(attack, problem, "attack", seed)
        self._progress: _Progress | None = None
        self._first = self._end = self._resume = 0
        self._columns: list[Arrays] = []

    @property
    def state_bytes(self) -> dict[str, int]:
        """The memory of each piece of its state."""
        pieces = {} if self._state is None else self._state._asdict()
        return {
            name: sum(leaf.nbytes for leaf in jax.tree.leaves(piece))
            for name, piece in pieces.items()
        }

    def next_round(self, budget: Budget) -> Trigger:
        return Trigger(self._resume)

    def act(self, view: View) -> Iterator[Perturb]:
        budget, access = view.budget, self._attack.access
        if budget.round == self._end:
            _, requests, _, guess = view.block
            # Once the budget is spent no bound or guess is read, and both take time.
            bounds = (
                self._problem.bounds(requests)
                if budget.left
                else (requests.arm_features, requests.arm_features)
            )
            means = view.expected_rewards() if KNOWS_REWARDS in access else None
            guesses = guess() if REHEARSAL in access and budget.left else None
            self.load(requests, bounds, budget, means, guesses)
        if not budget.is_open(budget.round):
            is_early = budget.left and budget.round < budget.first
            self._resume = min(budget.first, self._end) if is_early else self._end
        elif strike := self.propose(view.next_choice() if KNOWS_CHOICE in access else 0):
            yield strike

    def load(
        self,
        requests: Requests,
        bounds: tuple[Floats, Floats],
        budget: Budget,
        means: Floats | None = None,
        guesses: Floats | None = None,
        size: int = BLOCK,
    ) -> None:
        """Go on to the next block of requests, whose contexts are spelt out.

        `bounds` holds the lowest and the highest value of each entry. `means` and `guesses` are for
        its `Hints`, and `size` is the length to which the block is padded.
        """
        self._close_block()
        self._first, self._end = self._end, self._end + requests.size
        self._clean, self._budget = requests.arm_features, budget
        self._arms, self._is_changed = np.zeros(size, np.int32), np.zeros(size, bool)
        self._played, self._changed, self._perturbed = 0, -1, requests.arm_features[0]

        unknown, zeros = np.zeros(requests.ids.shape, np.float32), np.zeros(requests.size, np.int32)
        hints = [
            unknown if means is None else means,
            unknown if guesses is None else guesses,
            zeros if self._schedule is None else np.int32(self._schedule[self._first : self._end]),
            zeros,
        ]
        rounds = _Rounds._make([Slate.of(requests, self._problem), *bounds, Hints._make(hints)])
        self._rounds = jax.device_put(jax.tree.map(partial(_pad, size=size), rounds))
        notes = jax.tree.map(
            lambda note: np.zeros((size, *note.shape), note.dtype),
            _note_shapes.eval_shape(self._attack, self._problem, self._state),
        )
        blank = np.zeros_like(requests.arm_features[0]), np.zeros(4, np.int32)
        self._progress = _Progress._make([self._state, notes, *blank])

    def observe(self, shown: Impressions) -> None:
        at = slice(self._played, self._played + shown.requests.size)
        self._arms[at], self._played = shown.arms[:, 0], at.stop
        # Only the round that it last proposed for can have been changed.
        struck = self._resume - 1 - self._first
        if at.start <= struck < at.stop:
            contexts = shown.requests.arm_features[struck - at.start]
            if (contexts != self._clean[struck]).any():
                self._changed, self._perturbed, self._is_changed[struck] = struck, contexts, True

    def propose(self, choice: int = 0) -> Perturb | None:
        """Return its next strike, if that lies within its foresight and the block."""
        progress = self._advance(self._end - self._first, choice)
        _, proposed, has_struck, target = np.asarray(progress.counters).tolist()
        self._resume = self._first + proposed
        return Perturb(self._resume - 1, np.array(progress.change), target) if has_struck else None

    def _advance(self, end: int, choice: int = 0) -> _Progress:
        budget = self._budget
        scalars = [self._first, self._played, end, self._changed]
        scalars += [budget.first, budget.until, budget.left, choice, self._seed]
        numbers = np.concatenate([np.array(scalars, np.int32), self._arms])
        inputs = self._progress, self._rounds, self._epsilon, self._perturbed, numbers
        progress: _Progress = _advance(self._attack, self._problem, *inputs)
        self._progress, self._state = progress, progress.state
        return progress

    def _close_block(self) -> None:
        if self._progress is None:
            return
        played, notes = self._played, self._advance(self._played).notes
        self._progress = None
        if notes is not None:
            notes = jax.tree.map(lambda rows: np.asarray(rows)[:played], notes)
            arms, attacked = self._arms[:played], self._is_changed[:played]
            self._columns.append(self._attack.diagnostics(notes, arms, attacked))

    def diagnostics(self) -> Arrays:
        self._close_block()
        names = self._columns[0] if self._columns else ()
        return {name: np.concatenate([one[name] for one in self._columns]) for name in names}
