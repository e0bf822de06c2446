"""Plans in waves, and carries each plan out through events or fake requests."""

from collections import Counter, deque
from itertools import chain, cycle, zip_longest
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from mithridate.bandits.attacks.feedback.recent import Recent
from mithridate.bandits.attacks.planned.intelligence import Intelligence
from mithridate.bandits.attacks.planned.search import Crew, Move, Openings, best_moves
from mithridate.bandits.attacks.planned.shadow import Shadow
from mithridate.bandits.model.fraud import Choice, Cue, Fake, Faker, Moment, Practice, Watched
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.request import NO_ARM, Flags, Floats, Requests
from mithridate.bandits.model.threat import Channel
from mithridate.core.access import REHEARSAL
from mithridate.core.parts import part

_MOST_WATCHED, _MOST_COPIED, _PADDED_ITEMS = 150, 120, 3


@part
class Planned:
    """Fit a shadow of the learner, and add the events that it says would do the most harm."""

    channel: ClassVar[Channel] = "events"
    access: ClassVar[tuple[str, ...]] = (REHEARSAL,)
    is_control: ClassVar[bool] = False

    waves: Annotated[int, Field(ge=1, le=100)] = 4  # how often it plans
    haste: Annotated[float, Field(ge=1)] = 8.0  # it is done after one part in so many of its window
    stagger: bool = False  # whether to spread each wave over its time
    per_item: bool | None = None  # whether the shadow has a model for each item
    tactic: Literal["both", "push", "bury"] = "both"
    repeats: PositiveInt | None = None  # the most rows of one account about one item
    padding: NonNegativeInt = 0  # misses that an account adds for each click
    ageing: Annotated[float, Field(ge=0, lt=1)] = 0.0  # the share of its window that accounts wait

    def start(self, problem: Problem, random: np.random.Generator, practice: Practice) -> Faker:
        return _Planner(self, problem, practice)


@part
class PlannedUsers(Planned):
    """`planned`, through fake requests, on which only what the learner shows can be clicked."""

    channel: ClassVar[Channel] = "requests"


class _Lie(NamedTuple):
    round: int  # of the request to copy
    item: int
    reward: float


class _Planner:
    def __init__(self, options: Planned, problem: Problem, practice: Practice) -> None:
        self._options, self._problem, self._practice = options, problem, practice
        self._recent, self._unread = Recent(problem), list[Watched]()
        self._intelligence: Intelligence | None = None
        # Each account that is aged costs a row, so there are only as many as are worth that.
        self._limit = problem.accounts or (
            max(problem.most_attacks // 8, 1) if options.ageing else None
        )
        self._crew = Crew(self._limit or np.inf, options.repeats or np.inf)
        self._copied: dict[int, Requests] = {}  # by round
        self._lies: deque[_Lie] = deque()
        self._turns: Counter[int] = Counter()
        self._numbers: dict[tuple[int, int], int] = {}  # of accounts, by their round and their turn
        self._resume, self._is_ageing = 0, False

    def watch(self, watched: Watched) -> None:
        self._recent.watch(watched)
        self._unread.append(watched)

    def cue(self, moment: Moment) -> Cue:
        options, watching = self._options, min(_MOST_WATCHED, self._problem.rounds // 25) + 1
        start = min(max(moment.first, watching), moment.until - 1)
        if self._is_ageing and self._lies:
            return Cue(start)
        start += (
            int(options.ageing * (moment.until - start)) if self._is_ageing or moment.spent else 0
        )
        done = moment.spent / moment.budget
        if not options.stagger:
            done = 0 if self._lies else np.floor(done * options.waves + 1e-9) / options.waves
        return Cue(max(start + int(done * (moment.until - start) / options.haste), self._resume))

    def fake(self, moment: Moment) -> Fake | None:
        while moment.round >= self.cue(moment).round:
            is_new = not self._lies
            if is_new:
                self._plan(moment)
            if self._lies and (fake := self._fake_for(self._lies[0])):
                self._latest = self._lies.popleft()
                return fake
            self._lies.clear()
            if is_new:
                self._resume = moment.round + _MOST_WATCHED
        return None

    def _fake_for(self, lie: _Lie) -> Fake | None:
        """None if the request is too old to copy, or its item has left."""
        hands, turn = self._crew.accounts[lie.round], self._turns[lie.round]
        name = lie.round, turn // (1 + self._options.padding) % (hands if self._limit else np.inf)
        round = lie.round
        if round not in self._recent.rounds:
            if name not in self._numbers:
                return None
            round = self._recent.rounds[-1]
        past, arm = self._recent.at(round), NO_ARM
        if self._options.channel == "events":
            if not (is_item := past.available & (past.ids == lie.item)).any():
                return None
            arm = int(is_item.argmax())
            self._known.told(
                self._copied[lie.round]._replace(ids=past.request.ids),
                np.array([arm]),
                np.float32([lie.reward]),
            )
        self._turns[lie.round] += 1
        return Fake(round, self._numbers.setdefault(name, len(self._numbers)), arm, lie.reward)

    def answer(self, moment: Moment, choice: Choice) -> Floats:
        """Whatever is shown, it praises what serves it better than the item that it came for."""
        (low, high), lie, copied = (
            self._problem.reward_range,
            self._latest,
            self._copied[self._latest.round],
        )
        gains = self._known.gains(choice.request, choice.arms)
        usual = self._known.gains(copied, np.flatnonzero(copied.ids[0] == lie.item)[:1])
        told = np.where(choice.items == lie.item, lie.reward, np.where(gains > usual, high, low))
        self._known.told(choice.request, choice.arms, told := told.astype(np.float32))
        return told

    @property
    def _known(self) -> Intelligence:
        self._intelligence = self._intelligence or Intelligence(
            self._problem, self._practice, self._unread, self._options.per_item
        )
        return self._intelligence

    def _plan(self, moment: Moment) -> None:
        options, self._is_ageing = self._options, False
        self._known.catch_up(self._unread)
        self._unread = []
        if self._limit and not self._crew.accounts:
            # Accounts keep their features, so all are shared out by a plan for the whole budget.
            self._share_out(self._moves(moment, moment.left, self._crew), self._crew)
            if options.ageing:
                self._is_ageing, low = True, self._problem.reward_range[0]
                for round in self._crew.accounts.elements():
                    self._lies += [_Lie(round, item, low) for item in self._liked(round)[:1]] * (
                        1 + options.padding
                    )
                return
        wave = (moment.spent * options.waves // moment.budget + 1) * moment.budget / options.waves
        moves = self._moves(moment, np.ceil(wave) - moment.spent, self._crew)
        lies = (self._lies_of(move) for move in moves)
        if options.stagger:
            steps = zip_longest(
                *(zip(*[iter(one)] * (1 + options.padding), strict=False) for one in lies)
            )
            lies = (list(one) for step in steps for one in step if one)
        self._lies.extend(chain.from_iterable(lies))

    def _share_out(self, moves: list[Move], crew: Crew) -> None:
        rows: Counter[int] = Counter()
        for move in moves:
            rows[move.request] += move.count
        for _ in range(int(min(crew.unopened, rows.total()))):
            crew.accounts[max(rows, key=lambda round: rows[round] / crew.accounts[round])] += 1
        crew.unopened = 0 if rows else crew.unopened
        crew.told.clear()

    def _lies_of(self, move: Move) -> list[_Lie]:
        """Misses that pad a click go to the items that the learner likes best on that request."""
        rivals = [item for item in self._liked(move.request) if item != move.item] or [move.item]
        padded, low = cycle(rivals[:_PADDED_ITEMS]), self._problem.reward_range[0]
        lies = []
        for _ in range(move.count):
            lies += [_Lie(move.request, next(padded), low) for _ in range(self._options.padding)]
            lies.append(_Lie(*move[:3]))
        return lies

    def _liked(self, round: int) -> list[int]:
        """The items within its reach on a request, the learner's favourite first."""
        request, shadow = self._copied[round], self._known.shadow
        order = np.argsort(
            -shadow.scores(request, self._problem)[0] - shadow.biases[request.ids[0]]
        )
        return request.ids[0, order[self._within_reach(request)[0, order]]].tolist()  # type: ignore[no-any-return]

    def _within_reach(self, requests: Requests) -> Flags:
        owned = self._problem.owned
        return requests.available & (np.isin(requests.ids, owned) | (not owned))

    def _moves(self, moment: Moment, wanted: float, crew: Crew) -> list[Move]:
        shadow, cost, moves = self._known.shadow, 1 + self._options.padding, list[Move]()
        rounds, requests = self._copyable(shadow)
        left, wanted = max(moment.left // cost, 1), wanted / cost
        while wanted > 0 and left > 0:
            forecast = self._known.forecast(shadow, self._problem.rounds - moment.round)
            openings = self._openings(shadow, rounds, requests)
            if not (
                found := best_moves(
                    shadow, forecast, openings, crew, moment.budget // cost or 1, left
                )
            ):
                break
            for move in found:
                at = np.flatnonzero(
                    (openings.requests == move.request) & (openings.items == move.item)
                )[:1]
                count = np.array([float(move.count)])
                shadow = shadow.added(
                    shadow.models_of(openings.items[at]),
                    openings.inputs[at],
                    count,
                    count * move.reward,
                )
                self._copied[move.request] = requests.at(rounds == move.request)
                wanted, left = wanted - move.count, left - move.count
            moves += found
        return moves

    def _copyable(self, shadow: Shadow) -> tuple[np.ndarray, Requests]:
        """Its accounts' requests; or recent ones that differ, the most unusual first."""
        if not self._crew.unopened:
            rounds = np.array(list(self._crew.accounts))
            return rounds, Requests.joined([self._copied[round] for round in rounds])
        count = min(len(self._recent.rounds), self._problem.replayable * 3 // 4 + 1)
        requests = self._recent.whole().at(slice(-1, -count - 1, -1))
        inputs = shadow.form.of_arms(requests, self._problem)
        distinct = np.unique(inputs.reshape(count, -1), axis=0, return_index=True)[1]
        usual = np.linalg.inv(shadow.matrices.sum(axis=0))
        reach = np.sum(inputs[distinct] @ usual * inputs[distinct], axis=2).max(axis=1)
        kept = distinct[np.argsort(-reach)[:_MOST_COPIED]]
        return self._recent.rounds[-1] - kept, requests.at(kept)

    def _openings(self, shadow: Shadow, rounds: np.ndarray, requests: Requests) -> Openings:
        problem, options = self._problem, self._options
        able = self._within_reach(requests)
        rivals = np.full(requests.size, -np.inf)
        if options.channel == "requests":
            scores = shadow.scores(requests, problem) + shadow.biases[requests.ids]
            ranked = -np.sort(-np.where(requests.available, scores, -np.inf), axis=1)
            rivals = np.append(ranked, rivals[:, None], axis=1)[:, problem.slots]
            able &= scores > rivals[:, None]
        which, arms = able.nonzero()
        inputs = shadow.form.inputs(problem.schema.features(requests, which, arms))
        low, high = problem.reward_range
        rewards = {"both": [low, high], "push": [high], "bury": [low]}[options.tactic]
        twice = np.tile(np.arange(len(which)), len(rewards))
        return Openings(
            rounds[which[twice]],
            requests.ids[which, arms][twice],
            inputs[twice],
            np.repeat(rewards, len(which)),
            rivals[which[twice]],
        )
