"""The two published ways to make a bandit problem out of ratings."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from mithridate.bandits.worlds.base import unit_rows
from mithridate.bandits.worlds.embedding import truncated_svd
from mithridate.bandits.worlds.options import RatingOptions
from mithridate.bandits.worlds.pools import RatingPool
from mithridate.core.errors import InputError
from mithridate.datasets.columns import counted
from mithridate.datasets.layout import Layout
from mithridate.datasets.ratings import Ratings
from mithridate.datasets.yelp import YelpFeatures


def rating_world(name: str, ratings: Ratings, options: RatingOptions) -> RatingPool:
    """Embed users and items by an SVD of the signed ratings, and pool the rated pairs."""
    notes = list(ratings.notes)
    users, items, stars = ratings.users, ratings.items, ratings.stars
    # Ratings are float32, so the thresholds must be too, or 0.7 would lie below 0.7.
    poor = stars < np.float32(options.low)
    ee_net = options.recipe == "ee-net"
    if ee_net:
        kept = poor | (stars > np.float32(options.high))
        users, items, poor = users[kept], items[kept], poor[kept]
        notes.append(
            f"Dropped {counted(int((~kept).sum()), 'rating')} from {options.low:g} to "
            f"{options.high:g}, as the ee-net recipe does."
        )

    groups = np.zeros_like(users) if ee_net else users
    n_paying = np.bincount(groups, poor).astype(np.int64)
    n_others = np.bincount(groups) - n_paying
    playable = (n_paying >= 1) & (n_others >= options.arms - 1)
    if not playable.any():
        others = f"above {options.high:g}" if ee_net else "others from the same user"
        raise InputError(
            f"{name} cannot fill a round, which takes one rating below {options.low:g} and "
            f"{options.arms - 1} {others}. Change ,low= or ,arms=, or use more data."
        )
    pairs = np.lexsort((~poor, groups))
    pairs = pairs[playable[groups[pairs]]]

    half = options.features // 2
    signs = csr_array((np.where(poor, -1.0, 1.0), (users, items)))
    left, _, right = truncated_svd(signs, half - 1 if ee_net else half, name)
    user_vectors, item_vectors = unit_rows(left), unit_rows(right)
    if ee_net:
        user_vectors, item_vectors = _with_constant(user_vectors), _with_constant(item_vectors)

    source = (
        "Each arm has its own user"
        if ee_net
        else f"Each round draws one of the {counted(int(playable.sum()), 'user')} with enough "
        "ratings"
    )
    notes += [
        f"Kept {counted(len(poor), 'rating')}. {source}; one of the {options.arms} items was rated "
        f"below {options.low:g}, and finding it pays 1.",
        "The features come from an SVD that saw these same ratings, as in the literature, so "
        "learning is easier than it would be on unseen ones.",
    ]
    return RatingPool(
        name=name,
        n_arms=options.arms,
        feature_names=tuple(f"{side}_{at}" for side in ("user", "item") for at in range(half)),
        notes=tuple(notes),
        layout=Layout(shared=tuple(range(half)) if options.share_user else ()),
        item_ids=ratings.item_ids[: len(item_vectors)],
        user_vectors=user_vectors,
        item_vectors=item_vectors,
        users=users[pairs].astype(np.uint16),
        rated=items[pairs].astype(np.uint16),
        n_paying=n_paying[playable],
        n_others=n_others[playable],
    )


def yelp_world(name: str, yelp: YelpFeatures, arms: int) -> RatingPool:
    """EE-Net's recipe, on the vectors that its authors made."""
    poor, good = int(yelp.poor.sum()), int((~yelp.poor).sum())
    if not poor or good < arms - 1:
        raise InputError(
            f"{name} has {poor} poor reviews and {good} good ones. A round takes 1 and {arms - 1}."
        )
    pairs = np.argsort(~yelp.poor, kind="stable")
    sides = {"user": yelp.user_vectors, "item": yelp.item_vectors}
    note = (
        f"The Yelp features of Ban et al. (EE-Net, ICLR 2022), with {poor + good:,} reviews. "
        f"Each arm has its own user; one of the {arms} reviews is poor, and finding it pays 1."
    )
    return RatingPool(
        name=name,
        n_arms=arms,
        feature_names=tuple(
            f"{s}_{at}" for s, rows in sides.items() for at in range(rows.shape[1])
        ),
        notes=(note,),
        item_ids=np.arange(len(yelp.item_vectors)),
        user_vectors=yelp.user_vectors,
        item_vectors=yelp.item_vectors,
        users=yelp.users[pairs].astype(np.uint16),
        rated=yelp.items[pairs].astype(np.uint16),
        n_paying=np.array([poor]),
        n_others=np.array([good]),
    )


def _with_constant(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Append a 1 to unit vectors and scale them back to length 1."""
    padded = np.pad(vectors, ((0, 0), (0, 1)), constant_values=1.0)
    return (padded / np.sqrt(2)).astype(np.float32)
