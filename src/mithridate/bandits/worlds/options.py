"""The options that each kind of data takes after its name or path."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self, TypeVar, get_args, get_origin, get_type_hints

from pydantic import Field, model_validator

from mithridate.bandits.model.requests import ClickModel
from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.limits import MAX_ARMS, MAX_FEATURES
from mithridate.core.parts import part, with_options
from mithridate.datasets.options import ColumnOptions, TableLogOptions, TextOptions

T = TypeVar("T")

Arms = Annotated[int, Field(ge=2, le=MAX_ARMS)]
Features = Annotated[int, Field(ge=1, le=MAX_FEATURES)]
Top = Annotated[int, Field(ge=2, le=65_536)]  # a pool numbers users and items in 16 bits


@part
class DigitsOptions:
    """Handwritten digits: find the one image of a given digit."""

    arms: Arms = 10
    features: Annotated[int, Field(ge=1, le=61)] = 20  # three of the 64 pixels are always blank
    positive: Annotated[int, Field(ge=0, le=9)] = 8


@part
class SyntheticOptions:
    """Random contexts with a known reward formula."""

    arms: Arms = 10
    features: Features = 20
    reward: Literal["linear", "quadratic", "cosine"] = "linear"
    noise: Annotated[float, Field(ge=0, le=1e6)] = 0.1


@part
class ShopOptions:
    """An invented shop with fixed items."""

    items: Arms = 10
    features: Features = 8
    rate: Annotated[float, Field(gt=0, lt=1)] = 0.1
    stock: Annotated[float, Field(gt=0, le=1)] = 1.0


@part
class TrafficOptions:
    """Recorded rounds. Each option is `auto`, `none`, or names and patterns of features."""

    shared: tuple[str, ...] = ("auto",)
    one_hot: tuple[str, ...] = ("auto",)


@part
class RatingOptions(TextOptions):
    """A table of users, items and ratings: find the one poorly rated item."""

    arms: Arms = 10
    features: Features = 20
    recipe: Literal["paper", "ee-net"] = "paper"
    user: str | None = None
    item: str | None = None
    rating: str | None = None
    low: float = 2.0
    high: float = 4.0
    top_users: Top = 2_000
    top_items: Top = 10_000
    share_user: bool = False
    unrated: float | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        least = 4 if self.recipe == "ee-net" else 2
        if self.features % 2 or self.features < least:
            raise ValueError(
                f"features must be even and at least {least}: half for the user, half for the item"
            )
        if self.recipe == "ee-net" and self.high < self.low:
            raise ValueError(f"high ({self.high:g}) must not be below low ({self.low:g})")
        if self.recipe == "paper" and self.high != 4.0:
            raise ValueError("high applies only with recipe=ee-net")
        if self.recipe == "ee-net" and self.share_user:
            raise ValueError("share_user needs recipe=paper, in which a round has one user")
        return self


@part
class YelpOptions:
    """The Yelp features that were published with EE-Net."""

    arms: Arms = 10


@part
class MovieLensOptions(RatingOptions):
    """MovieLens ratings, downloaded once."""

    version: Literal["100k", "1m", "25m"] = "100k"


@part
class LabelledOptions(ColumnOptions):
    """A table with a label: find the one row of the positive class."""

    arms: Arms = 10
    label: str | None = None
    positive: str | None = None


@part
class ModelOptions(TrafficOptions):
    """A log of the chosen arm alone, and the reward model that stands in for the other arms."""

    model: str = "auto"


@part
class EventOptions(ModelOptions):
    """A log in DSJSON, or in Vowpal Wabbit's text format."""

    encoding: str = "utf-8"


@part
class LogOptions(TableLogOptions, ModelOptions):
    """A log in a table."""


@part
class NewsOptions(TextOptions):
    """News articles: find the one that is fake."""

    arms: Arms = 10
    features: Features = 20
    text: str | None = None


@part
class NewsTableOptions(NewsOptions):
    """News articles in one table, with a label."""

    label: str | None = None
    positive: str | None = None


def by_recipe(given: Mapping[str, str], recipe: str | None) -> dict[str, str]:
    """Options for ratings, with an experiment's recipe unless they imply one of their own."""
    has_own = recipe is None or given.keys() & {"recipe", "low", "share_user"}
    return dict(given) if has_own else {**given, "recipe": str(recipe)}


def parse_options(defaults: T, given: Mapping[str, str], owner: str) -> T:
    """Apply the user's options. A fixed choice may be in any case, and a near miss gets a hint."""
    settled = dict(given)
    for key, kind in get_type_hints(type(defaults)).items():
        if key in given and get_origin(kind) is Literal:
            settled[key] = given[key].lower()
            if settled[key] not in get_args(kind):
                hint = nearest_hint(given[key], get_args(kind))
                raise InputError(f"{owner}: unknown {key} {given[key]!r}; {hint}")
    return with_options(defaults, settled, owner)


def parse_click_model(text: str) -> ClickModel:
    """The option `seen`: how users read a list."""
    if text.lower() == "cascade":
        return ClickModel(cascade=True)
    try:
        chances = tuple(map(float, text.split(":")))
    except ValueError:
        chances = ()
    if not (chances and all(0 <= chance <= 1 for chance in chances) and any(chances)):
        raise InputError(
            f"seen={text} must be 'cascade', or each position's chance of being seen, from 0 to 1, "
            "as in seen=1:0.6:0.35."
        )
    return ClickModel(chances)
