"""Two views of the same requests: features for built-in parts, and columns for users' code."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import Feedback, Floats, Indices, Requests, Selection
from mithridate.core.errors import InputError, nearest_hint
from mithridate.data.frames import Roles

if TYPE_CHECKING:
    from pandas.api.extensions import ExtensionArray

Column: TypeAlias = "NDArray[Any] | ExtensionArray"

_ALL = slice(None)


@dataclass(frozen=True, eq=False, kw_only=True)
class Schema:
    """Turns requests into features for built-in parts, and into columns for users' code.

    For data that is no table, the columns are the features. A table gives its raw columns.

    In an arm's row of features, the request's come first, then its own, then its item's.
    """

    feature_names: tuple[str, ...]
    items: NDArray[Any]  # each item's id, as users know it
    shared: tuple[int, ...] = ()  # the features that are equal for all arms
    catalogue: Floats | None = None  # (items, features): those that never change for an item
    roles: Roles = field(default_factory=Roles)
    n_users: int = 0
    allows_logged_out: bool = False  # whether some of the data's requests have a blank user

    @cached_property
    def rule_keywords(self) -> dict[str, str]:
        """Those with which a `mithridate.rules.Rule` reads its `FeedbackColumns`."""
        return self.roles.for_rules

    def contexts(self, requests: Requests, which: Selection = _ALL) -> Floats:
        """Return every feature of every arm: (requests, arms, features)."""
        own = requests.arm_features[which]
        if own.shape[-1] == len(self.feature_names):
            return own
        shared = requests.shared[which, None]
        shared = np.broadcast_to(shared, (*own.shape[:2], shared.shape[-1]))
        return self._with_catalogue([shared, own], requests.ids[which])

    def features(self, requests: Requests, which: Indices, arms: Indices) -> Floats:
        """Return a row of features for each pair of a request and an arm."""
        count, places, width = requests.arm_features.shape
        own = requests.arm_features.reshape(count * places, width).take(
            which * places + arms, axis=0
        )
        if width == len(self.feature_names):
            return own
        shared = requests.shared.take(which, axis=0)
        return self._with_catalogue([shared, own], requests.ids[which, arms])

    def _with_catalogue(self, parts: list[Floats], ids: Indices) -> Floats:
        fixed = [] if self.catalogue is None else [self.catalogue.take(ids, axis=0)]
        return np.concatenate([*parts, *fixed], axis=-1)

    @cached_property
    def request_names(self) -> tuple[str, ...]:
        """The columns that describe a request, with its id, user and time if it has those."""
        return tuple(self.feature_names[at] for at in self.shared)

    @cached_property
    def item_names(self) -> tuple[str, ...]:
        """The columns that describe a candidate, its item's id first."""
        own = [name for at, name in enumerate(self.feature_names) if at not in self.shared]
        return self.roles.item, *own

    @property
    def numeric_names(self) -> tuple[str, ...]:
        """The columns behind the features that hold quantities."""
        return self.feature_names

    @property
    def category_names(self) -> tuple[str, ...]:
        """The columns behind the one-hot features."""
        return ()

    @property
    def list_names(self) -> tuple[str, ...]:
        """The columns that hold several features in each cell, such as an embedding."""
        return ()

    @property
    def stored_names(self) -> tuple[str, ...]:
        """The features' names as a result may hold them: with no cell of the data."""
        return self.feature_names

    def reward_column(self, rewards: Floats) -> Column:
        """Return rewards as the data's own column holds them."""
        return rewards.astype(float)

    def request_column(self, name: str, requests: Requests, which: Indices) -> Column:
        """Return one of `request_names`, for these of the requests."""
        return self._feature(name, requests, which, np.zeros_like(which))

    def item_column(self, name: str, requests: Requests, which: Indices, arms: Indices) -> Column:
        """Return one of `item_names`, for these pairs of a request and an arm."""
        if name == self.roles.item:
            return self.items[requests.ids[which, arms]]
        return self._feature(name, requests, which, arms)

    def _feature(self, name: str, requests: Requests, which: Indices, arms: Indices) -> Column:
        return self.features(requests, which, arms)[:, self.feature_names.index(name)].astype(float)

    def members(self, text: str) -> tuple[int, ...]:
        """Return the items that a SET names: one item or, in a table, all with COLUMN=VALUE."""
        ids = [str(item) for item in self.items.tolist()]
        for spelling in (text, text.strip()):
            if spelling in ids:
                return (ids.index(spelling),)
        raise InputError(f"there is no item {text!r}; {nearest_hint(text, ids[:50])}")


class FeedbackColumns(Mapping[str, Column]):
    """The kept rows of some feedback, by column. A column is made only when it is asked for."""

    def __init__(self, schema: Schema, feedback: Feedback) -> None:
        self._schema, self._feedback = schema, feedback
        self._which, self._places = feedback.kept.nonzero()

    def __getitem__(self, name: str) -> Column:
        schema, (requests, arms, rewards, kept) = self._schema, self._feedback
        if name == schema.roles.reward:
            return schema.reward_column(rewards[kept])
        if name == schema.roles.position:
            return self._places + 1
        if name in schema.item_names:
            return schema.item_column(name, requests, self._which, arms[kept])
        if name in schema.request_names:
            return schema.request_column(name, requests, self._which)
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        schema, roles = self._schema, self._schema.roles
        names = *schema.request_names, *schema.item_names, roles.position, roles.reward
        return iter(dict.fromkeys(names))

    def __len__(self) -> int:
        return sum(1 for _ in self)
