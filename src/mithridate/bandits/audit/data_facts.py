"""What the report says about a data set, and about the threat model's fit to it."""

from typing import Any, NotRequired, TypedDict

import numpy as np

from mithridate.bandits.environments import Environment
from mithridate.bandits.model.threat import Threat


class DataFacts(TypedDict):
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    checksum: str
    n_arms: int
    n_features: int
    n_items: int | None
    replayed: bool
    fixed_rewards: bool  # whether every seed meets the very same rewards
    shared: list[str]
    one_hot: list[list[str]]
    feature_deviation: float | None  # of the median feature that moves by the general epsilon
    protected: list[str]
    outside_range: list[str]
    reward_range: tuple[float, float]
    owned: list[Any]
    goal: str
    item: Any
    log: NotRequired[dict[str, Any]]  # the checks of a log and of its reward model


def describe_data(environment: Environment, threat: Threat, notes: tuple[str, ...]) -> DataFacts:
    names, layout, survey = environment.feature_names, environment.layout, environment.survey

    def named(columns: Any) -> list[str]:
        return [names[column] for column in columns]

    numeric = np.where(layout.is_one_hot(len(names)), 0.0, survey.deviations)
    varying = [spread for spread in np.delete(numeric, threat.protected) if spread > 0]
    outside = np.zeros(len(names), bool)
    if threat.low:
        low, high = np.array([threat.low, threat.high], np.float32)
        outside = (survey.lowest < low) | (survey.highest > high)
    items, goal = environment.items.tolist(), threat.goal
    return DataFacts(
        notes=notes,
        warnings=environment.warnings,
        checksum=environment.checksum,
        n_arms=environment.n_arms,
        n_features=environment.n_features,
        n_items=None if environment.anonymous else len(items),
        replayed=environment.replayed,
        fixed_rewards=environment.replayed and not environment.draws_clicks,
        shared=named(layout.shared),
        one_hot=[named(group.columns) for group in layout.one_hot],
        feature_deviation=float(np.median(varying)) if varying else None,
        protected=named(threat.protected),
        outside_range=named(np.flatnonzero(outside)),
        reward_range=threat.reward_range,
        owned=[items[item] for item in threat.owned],
        goal=goal.kind,
        item=None if goal.item is None else items[goal.item],
    )
