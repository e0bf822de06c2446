"""Two ways to execute the round: one compiled loop, or Python where users' objects play."""

from typing import Any, Protocol

from mithridate.bandits.engine.state import Draw, Record, Run
from mithridate.bandits.engine.types import Log, Values


class Driver(Protocol):
    """Arguments and results have a leading axis of at most BLOCK rounds."""

    run: Run

    def teach(self, log: Log, keys: Values) -> None:
        """Update the learner with rounds that it did not play."""

    def play(self, draws: Draw) -> Record:
        """One record for each request, and so more than the draws if some were fake."""

    def replace_learner(self, state: Any) -> None: ...
