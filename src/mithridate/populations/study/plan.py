"""A population experiment as jobs: a chain of stages for each attacker, then its scoring."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from mithridate.core.parts import describe
from mithridate.experiments.jobs import Arrays, Contents, Findings, Job, Study
from mithridate.populations.engine.arena import Arena
from mithridate.populations.study.analysis import TABLES, Outcome, conclude
from mithridate.populations.study.combinations import Combination, combine
from mithridate.populations.study.saved import SavedAttack
from mithridate.populations.study.scoring import prepare, score
from mithridate.populations.study.settings import PopulationSettings

DOMAIN = "populations"
# What an attack spends on its own learning or planning for each episode, for the progress bar.
SECONDS_OF_THOUGHT = 0.1


@dataclass(frozen=True)
class PopulationStudy:
    """`chains` holds, for each combination and seed, the stages and then the scoring."""

    settings: PopulationSettings
    chains: dict[Combination, list[list[Job]]]
    contents: ClassVar[Contents] = Contents(DOMAIN, TABLES)

    @property
    def jobs(self) -> list[Job]:
        return [job for seeds in self.chains.values() for chain in seeds for job in chain]

    @property
    def notes(self) -> list[str]:
        return []

    def more_jobs(self, outputs: Mapping[str, Arrays]) -> list[Job]:
        return []

    def summarise(self, outputs: Mapping[str, Arrays]) -> Findings:
        outcomes = {
            combination: {
                seed: Outcome(outputs[prepared.key], outputs[scored.key])
                for seed, (*_, prepared, scored) in enumerate(seeds)
                if prepared.key in outputs and scored.key in outputs
            }
            for combination, seeds in self.chains.items()
        }
        return conclude(self.settings, {key: seeds for key, seeds in outcomes.items() if seeds})


def plan(settings: PopulationSettings) -> Study:
    chains = {
        combination: [_chain(combination, n, settings.populations) for n in range(settings.seeds)]
        for combination in combine(settings)
    }
    return PopulationStudy(settings, chains)


def _chain(combination: Combination, seed: int, populations: int) -> list[Job]:
    """The stages do not depend on the size that is scored, so all sizes share one training."""
    attack, training, arena = combination.attack, combination.training_arena, combination.arena
    recipe = attack.checksum if isinstance(attack, SavedAttack) else describe(attack)
    name = f"{combination.attack_name}, {combination.collective_name} on {combination.map_name}"
    trained_at = f" at size {combination.train_size}" if combination.train_size else ""
    chain: list[Job] = []
    for stage, episodes in enumerate(attack.stages):
        job = Job(
            label=f"{name}, seed {seed}: stage {stage + 1} of {len(attack.stages)}{trained_at}",
            domain=DOMAIN,
            identity=_identity(training, attack=recipe, seed=seed, stage=stage),
            function=prepare,
            arguments=(training, attack, seed, stage),
            needs=tuple(chain[-1:]),
            cost=episodes * (_seconds(training) + SECONDS_OF_THOUGHT),
        )
        chain.append(job)
    scoring = Job(
        label=f"{name}, seed {seed}: scoring at size {arena.size}",
        domain=DOMAIN,
        identity=_identity(arena, seed=seed, populations=populations),
        function=score,
        arguments=(arena, seed, populations),
        needs=(chain[-1],),
        cost=populations * _seconds(arena),
    )
    return [*chain, scoring]


def _identity(arena: Arena, **more: Any) -> dict[str, Any]:
    return {"arena": describe(arena), **more}


def _seconds(arena: Arena) -> float:
    return arena.attack_steps * arena.collective.seconds(arena.grid, arena.size)
