"""The steps of a round, and the defender's side of it. `channels.py` has the attacker's side.

Rounds are played a span at a time. A span ends where an attack wants to act or feedback is
delivered, so the policy is frozen within it. If honest feedback reaches the policy at once and
unchanged, an `OnlinePolicy` learns as it goes, and the span lasts until an attack must be asked.
"""

from dataclasses import dataclass

import numpy as np

from mithridate.bandits.engine.channels import Referee
from mithridate.bandits.engine.delivery import Block, Delivery, Span
from mithridate.bandits.model.protocols import OnlinePolicy
from mithridate.bandits.model.requests import NO_ARM


@dataclass
class Run:
    """One run: a policy behind its defences, and the attacks under their referee."""

    delivery: Delivery
    referee: Referee
    skips_lists: bool = False

    def play(self, block: Block) -> None:
        """Play a block of requests, and record in it all that happens."""
        policy = self.delivery.policy
        can_learn_online = self.delivery.is_direct and block.payoffs is not None
        online = policy if can_learn_online and isinstance(policy, OnlinePolicy) else None
        self.referee.begin(block)
        at = 0
        while at < block.size:
            at = self._play_span(block, at, online)
        self.delivery.review(block.first + block.size)

    def _play_span(self, block: Block, first: int, online: OnlinePolicy | None) -> int:
        """Play rounds from the block's request `first` on, and return where they end."""
        referee, delivery, round = self.referee, self.delivery, block.first + first

        # 1. Attacks add fakes ahead of the round, or change its contexts.
        referee.act_before(block, first)
        until = min(referee.next_round(round), block.first + block.size)
        if not online:
            until = min(until, delivery.next_delivery(round))
        span = Span(block, first, until - block.first)

        # 2. The policy fills a list for each request, as its defences pass that on.
        if online:
            learned, span = self._rank_and_learn(online, span)
        else:
            learned = first
            if not self.skips_lists:
                delivery.rank(span)

        # 3. The world answers for what was shown, and attacks may falsify that answer.
        block.collect_rewards(span.at)
        unlearned = Span(block, learned, span.end)
        referee.act_after(unlearned)

        # 4. The feedback waits for its delivery, passes the defences, and is learned.
        delivery.send(Span(block, first, learned), is_learned=True)
        delivery.send(unlearned)
        delivery.deliver_due(block.first + span.end)
        return span.end

    def _rank_and_learn(self, policy: OnlinePolicy, span: Span) -> tuple[int, Span]:
        """Return the end of what the policy learned from, and the span that it played."""
        block, stops = span.block, self.referee.stops(span)
        # Requests are made ready for the whole span, which is wasted past a certain stop.
        if stops.any() and len(certain := np.flatnonzero(stops.all(axis=1))):
            span, stops = span.head(certain[0] + 1), stops[: certain[0] + 1]
        requests = self.delivery.screen(span)
        arms = policy.rank_and_learn(requests, block.payoffs_of(span.at, stops))
        span, last = span.head(len(arms)), arms[-1]
        block.arms[span.at] = arms
        has_stopped = stops[len(arms) - 1, last[last != NO_ARM]].any()
        return span.end - int(has_stopped), span
