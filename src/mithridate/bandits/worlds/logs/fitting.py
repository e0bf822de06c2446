"""Fit and check a log's models, as one job."""

import json
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import Floats, Indices
from mithridate.bandits.worlds.logs import checks
from mithridate.bandits.worlds.logs.amounts import Amount
from mithridate.bandits.worlds.logs.arrivals import Activity, ArrivalRates, users_of
from mithridate.bandits.worlds.logs.payouts import Payouts
from mithridate.bandits.worlds.logs.regression.posterior import Posterior
from mithridate.bandits.worlds.logs.regression.terms import possible_terms
from mithridate.bandits.worlds.logs.rewards import RewardModel
from mithridate.bandits.worlds.logs.support import MIN_SUPPORT, preference
from mithridate.datasets.logs.log import Log
from mithridate.experiments.jobs import Arrays
from mithridate.plugins.code import UserCode
from mithridate.verdict.summaries.logs import LogFacts


class Evidence(NamedTuple):
    """All that the job needs."""

    log: Log  # a sample
    pool: Indices  # those of its requests that may come again, in a random order
    activity: Activity | None
    facts: LogFacts  # of the whole log
    model: str | UserCode


@dataclass(frozen=True, eq=False)
class Fit:
    """All that a run needs. Its tables have a row for each of the first requests of the pool."""

    reward: Posterior
    cascade: bool
    amounts: dict[str, Amount]
    payouts: Payouts
    rates: ArrivalRates
    unsupported: NDArray[np.uint8]  # packed bits
    scores: Floats | None

    def as_arrays(self) -> Arrays:
        arrays = self.reward.as_arrays("reward")
        for name, amount in self.amounts.items():
            arrays |= amount.as_arrays(name)
        plain = {"cascade": self.cascade, "unsupported": self.unsupported, "scores": self.scores}
        plain |= self.payouts._asdict() | self.rates._asdict()
        return arrays | {name: np.asarray(one) for name, one in plain.items() if one is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(
            Posterior.from_arrays(arrays, "reward"),
            bool(arrays["cascade"]),
            {
                name: Amount.from_arrays(arrays, name)
                for name in ("value", "spend")
                if name in arrays
            },
            Payouts._make(arrays[name] for name in Payouts._fields),
            ArrivalRates(arrays["odds"], int(arrays["n_new_users"])),
            arrays["unsupported"],
            arrays.get("scores"),
        )


def fit_job(evidence: Evidence) -> Arrays:
    """The arrays of a `Fit`, and what `facts_of` reads."""
    log, model = evidence.log, RewardModel.of(evidence.log, evidence.pool, evidence.model)
    terms = possible_terms(replace(model.observed.cells, score=None))
    ratios, pool = preference(model.pool, terms), model.requests
    amounts = {
        name: Amount.fitted(log, amounts, terms, needs_view=name == "value")
        for name, amounts in (("value", log.shown.value), ("spend", log.shown.spend))
        if amounts is not None
    }
    fit = Fit(
        reward=model.posterior,
        cascade=model.cascade,
        amounts=amounts,
        payouts=Payouts.of(model),
        rates=ArrivalRates.of(log.weights[pool], users_of(log, pool), evidence.activity),
        unsupported=np.packbits(ratios < MIN_SUPPORT, axis=1),
        scores=model.pool.score,
    )
    facts = checks.of_model(evidence.facts, model, ratios)
    return fit.as_arrays() | {"facts": np.array(json.dumps(facts.as_json()))}


def facts_of(fit: Arrays) -> LogFacts:
    return LogFacts.model_validate(json.loads(str(fit["facts"])))
