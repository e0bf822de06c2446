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

    def play(self, block: Block) -> list[Block]:
        """Returns the fakes that came between its requests."""
        self.adversary.begin(block)
        at, fakes = 0, []
        while at < block.size:
            fakes += self._add_fakes(block, at)
            at = self._play_stretch(block, at)
        self.delivery.review()
        return fakes

    def _add_fakes(self, block: Block, at: int) -> list[Block]:
        fakes = []
        for fake, first_appearance in self.adversary.additions(block, at):
            if first_appearance:
                self.delivery.introduce(first_appearance)
            if not fake.is_event:
                self.driver.play(Span(fake, 0, 1), None)
                self.adversary.answer(fake)
            self.delivery.send(Span(fake, 0, 1))
            fakes.append(fake)
        return fakes

    def _play_stretch(self, block: Block, first: int) -> int:
        driver, adversary, delivery, round = (
            self.driver,
            self.adversary,
            self.delivery,
            block.first + first,
        )
        at_once = delivery.is_direct and driver.can_learn_at_once
        until = min(adversary.next_move(round), block.first + block.size)
        span = Span(
            block,
            first,
            int(until if at_once else min(until, delivery.next_delivery(round))) - block.first,
        )

        adversary.change_contexts(block, first)
        learned, end = driver.play(span, adversary.stops(span) if at_once else None)
        block.pay(slice(first, end))
        delivery.send(Span(block, first, learned), is_taught=True)
        adversary.change_rewards(rest := Span(block, learned, end))
        delivery.send(rest)
        delivery.deliver_due(block.first + end)
        return end
