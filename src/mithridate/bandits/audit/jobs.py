"""A trial as a job: what its key is made of, and a guess at its cost."""

from typing import Any

from mithridate.bandits.audit import specs
from mithridate.bandits.engine.lineup import Trial
from mithridate.plugins.code import UserCode

DOMAIN = "bandits"


def identity(trial: Trial) -> dict[str, Any]:
    players = trial.learner, trial.attack, trial.defence, *trial.monitors
    shows_ids = any(isinstance(player, UserCode) for player in players)
    return {
        "data": [trial.environment.checksum, shows_ids and trial.environment.items_checksum],
        "players": [specs.identity(player) for player in players],
        "run": [trial.rounds, trial.seed, trial.threat, trial.history, trial.pacing],
    }


def cost(trial: Trial) -> float:
    """Rough seconds, for the progress bar."""
    watching = 3e-4 if "contexts" in trial.phases else 0.0
    return 0.2 + 2e-4 * (trial.history + trial.rounds) + watching * trial.rounds
