"""The stages of a round, written once for both drivers.

They are run for a stretch of rounds at a time. A stretch ends where feedback is delivered or an
attacker may add something, so the learner is frozen within it. If an honest reward would reach the
learner at once and unchanged, the driver teaches it there and then, and the stretch goes on until
the attacker has to be asked.
"""

from dataclasses import dataclass

from mithridate.bandits.engine.adversary import Adversary
from mithridate.bandits.engine.block import Block, Span
from mithridate.bandits.engine.delivery import Delivery
from mithridate.bandits.engine.drivers import Driver


@dataclass
class Run:
    driver: Driver
    adversary: Adversary
    delivery: Delivery
    reviews_from: int  # the round by which a reviewer's trusted rewards have all come

    def play(self, block: Block) -> list[Block]:
        """Returns the fakes that came between its requests."""
        self.adversary.begin(block)
        at, fakes = 0, []
        while at < block.size:
            fakes += self._add_fakes(block, at)
            at = self._play_stretch(block, at)
        if block.first + block.size >= self.reviews_from:
            self.delivery.review()
        return fakes

    def _add_fakes(self, block: Block, at: int) -> list[Block]:
        fakes = []
        for addition in self.adversary.fakes.ahead_of(block, at):
            _, fake, first_appearance = addition
            if first_appearance:
                self.delivery.introduce(first_appearance)
            if not fake.is_event:
                self.driver.play(Span(fake, 0, 1), None)
                self.adversary.fakes.answer(addition)
            self.delivery.send(Span(fake, 0, 1))
            fakes.append(fake)
        return fakes

    def _play_stretch(self, block: Block, first: int) -> int:
        adversary, delivery, round = self.adversary, self.delivery, block.first + first
        at_once = delivery.is_direct and self.driver.can_learn_at_once
        until = min(adversary.next_move(round), block.first + block.size)
        until = until if at_once else min(until, delivery.next_delivery(round))
        span = Span(block, first, until - block.first)

        adversary.edits.make(block, first)
        learned, end = self.driver.play(span, adversary.lies.stops(span) if at_once else None)
        block.pay(slice(first, end))
        delivery.send(Span(block, first, learned), is_taught=True)
        adversary.lies.tell(rest := Span(block, learned, end))
        delivery.send(rest)
        delivery.deliver_due(block.first + end)
        return end
