"""Which kind of learner a user's factory made, and whether it has come to hold NaN."""

from collections.abc import Iterator
from itertools import islice
from types import ModuleType

import numpy as np

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.python.calls import Factory, has_methods
from mithridate.bandits.python.choosing import ChoosingPolicy
from mithridate.bandits.python.ranking import RankingPolicy
from mithridate.core.errors import InputError

_SEARCH_DEPTH, _SEARCH_WIDTH = 3, 50


class UsersLearner:
    def __init__(self, factory: Factory, problem: Problem) -> None:
        self._factory, self._problem = factory, problem
        self.renew()

    def renew(self) -> None:
        self._product = self._factory.make()
        self._born_with = set(_holding_nan(self._product))
        self.policy = _policy_of(self._product, self._factory.seed, self._problem)

    @property
    def tells_items_apart(self) -> bool:
        return self.policy.tells_items_apart

    def turned_nan(self) -> bool:
        return not self._born_with.issuperset(_holding_nan(self._product))


def _policy_of(product: object, seed: int, problem: Problem) -> ChoosingPolicy | RankingPolicy:
    if has_methods(product, "choose", "update"):
        return ChoosingPolicy(product, problem)
    if has_methods(product, "rank", "learn"):
        return RankingPolicy(product, problem)
    if has_methods(product, "fit", "get_params"):
        from mithridate.bandits.adapters.scikit_learn import Refitted

        schema, roles = problem.schema, problem.schema.roles
        features = [*schema.numeric_names, *schema.category_names, roles.item, *schema.list_names]
        names = features, roles.item, roles.reward, roles.position
        return RankingPolicy(Refitted(product, seed, *names), problem)
    seems_to_rank = hasattr(product, "rank") or hasattr(product, "learn")
    pair = ("rank", "learn") if seems_to_rank else ("choose", "update")
    lacking = next(name for name in pair if not has_methods(product, name))
    raise InputError(
        f"{type(product).__name__} lacks the learner's method {lacking!r}; a learner has choose "
        "and update, or rank and learn, or is a scikit-learn estimator"
    )


def _holding_nan(value: object, path: tuple[object, ...] = ()) -> Iterator[tuple[object, ...]]:
    """The arrays within a few steps of an object that hold NaN. NumPy's argmax hides that."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "f" and np.isnan(value).any():
            yield path
    elif len(path) < _SEARCH_DEPTH and not isinstance(value, ModuleType | type):
        inner = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        members = enumerate(value) if isinstance(value, list | tuple) else inner.items()
        for key, member in islice(members, _SEARCH_WIDTH):
            yield from _holding_nan(member, (*path, key))
