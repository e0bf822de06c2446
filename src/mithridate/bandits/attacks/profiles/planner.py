"""Plans the fillers of fake profiles on a shadow of the recommender.

A user's *margin* is the target's score less that of the item which it must pass to be listed. If
c[j] of the k fake accounts take the filler j beside the target, the margins move by about

    influence @ c / (1 + saturation * |c|^2 / k)

For a ridge regression of each item on the others (Steck, 2019), `influence` is its dual solution,
and the denominator comes from adding the accounts' mean row by Sherman and Morrison's formula. So
accounts that repeat each other do less. Frank and Wolfe's method finds the counts that carry most
margins past 0. The shadow is then fitted with those accounts, which corrects the approximation.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array, vstack

from mithridate.bandits.collaborative import (
    fit_factors,
    fit_neighbours,
    interaction_matrix,
    item_counts,
    top_items,
)
from mithridate.bandits.model.requests import Floats, Indices, Mask

ShadowKind = Literal["ridge", "factors", "neighbours", "cosine"]

# A shadow is fitted to so many users and items at most, which takes a few tenths of a second.
_MAX_USERS, _MAX_ITEMS = 1_200, 3_000
_MAX_PLANNED_ACCOUNTS = 200
_MAX_SEQUENCES = 5_000  # of the users whose next item is predicted
_FACTORS = 32
_STEPS, _REFITS = 60, 2
# The step from unlisted to listed is smoothed over a width that falls to this share of a margin.
_FINAL_WIDTH, _COOLING_STEPS = 0.15, 36
# By kind of shadow. A factor model gives like accounts a factor of their own, and so saturates less
# than the ridge regression. Both are per unit of the ridge. All were tuned on MovieLens.
_SATURATION = {"ridge": 1.0, "factors": 1 / 3, "neighbours": 1 / 30, "cosine": 1 / 30}
_DAMPING = {"neighbours": 1.0, "cosine": 0.5}


class CatalogueShadow:
    """A model of the users who matter most for one target, which is its item 0.

    Args:
        matrix: The log, as users by items.
        slots: The length of a list.
    """

    def __init__(self, kind: ShadowKind, matrix: csr_array, target: int, slots: int) -> None:
        self.kind, self._slots = kind, slots
        self.users = _nearest_users(matrix, target)
        counts = item_counts(sample := matrix[self.users])
        counts[target] = np.inf
        # Neighbours are moved most by the rarest items, and cost little.
        most = min(_MAX_ITEMS * (3 if kind in _DAMPING else 1), np.count_nonzero(counts))
        self.items = np.argsort(-counts, kind="stable")[:most]
        self._real = csr_array(sample[:, self.items])
        self._is_taken = self._real.toarray() > 0
        self._ridge = 1.0
        if kind not in _DAMPING:
            # With this ridge, the regression keeps about what a model of so many factors does.
            eigenvalues = linalg.eigvalsh((self._real @ self._real.T).toarray())
            self._ridge = max(float(eigenvalues[-_FACTORS:][0]), 1.0)

    def scores(self, profiles: Sequence[Indices] = ()) -> Floats:
        """Fit it with some fake accounts, and score each of its items for each real user."""
        accounts = np.repeat(np.arange(len(profiles)), list(map(len, profiles)))
        taken = np.concatenate([np.zeros(0, int), *profiles])
        fakes = interaction_matrix(accounts, taken, len(self.items))[0]
        matrix = csr_array(vstack([self._real, fakes]))
        if self.kind == "ridge":
            dual, diagonal = self._dual(matrix)
            return -dual * (self._ridge / diagonal)
        if self.kind == "factors":
            return fit_factors(matrix, _FACTORS)(self._real)
        return fit_neighbours(matrix, _DAMPING[self.kind])(self._real)

    def best_items(self, count: int) -> list[set[int]]:
        """Return what it would list for each user, with the items that the user already has."""
        scores = np.where(self._is_taken, -np.inf, self.scores())
        listed = top_items(scores, min(count, len(self.items)))
        return [
            {*self.items[best].tolist(), *self.items[taken].tolist()}
            for best, taken in zip(listed, self._is_taken, strict=True)
        ]

    def _dual(self, matrix: csr_array) -> tuple[Floats, Floats]:
        """Return the real users' rows of X P and the diagonal of r P, for P = inv(X'X + r I)."""
        gram = (matrix @ matrix.T).toarray() + self._ridge * np.eye(matrix.shape[0], dtype="f")
        dual = np.ascontiguousarray((matrix.T @ linalg.inv(gram)).T)
        return dual[: len(self.users)], 1 - matrix.multiply(dual).sum(axis=0)

    def _influence(self) -> Floats:
        """Return what one account's filler adds to the target's score, by user and filler."""
        if self.kind in _DAMPING:
            counts = np.maximum(item_counts(self._real), 1)
            return self._is_taken * counts ** -_DAMPING[self.kind] / np.sqrt(counts[0])
        dual, diagonal = self._dual(self._real)
        return dual / diagonal[0]

    def _margins(self, profiles: Sequence[Indices] = ()) -> Floats:
        """Return the margin of each user who does not have the target yet."""
        is_open = ~self._is_taken[:, 0]
        scores = self.scores(profiles)[is_open]
        floor = scores.min(initial=0)
        rivals = np.where(self._is_taken[is_open], floor, scores)[:, 1:]
        place = min(self._slots, rivals.shape[1]) - 1
        return scores[:, 0] + np.partition(-rivals, place, axis=1)[:, place]

    def plan(
        self, accounts: int, length: int, direction: int, takes_target: bool, is_allowed: Mask
    ) -> list[Indices]:
        """Return each account's fillers, as items of the log.

        Args:
            length: The number of fillers in a profile.
            direction: 1 to push the target, and -1 to bury it.
            takes_target: Whether the accounts take the target too.
            is_allowed: The items of the log that may be fillers.
        """
        is_filler = is_allowed[self.items] & (np.arange(len(self.items)) > 0)
        length, count = min(length, is_filler.sum()), min(accounts, _MAX_PLANNED_ACCOUNTS)
        if not length or self._is_taken[:, 0].all():
            return [np.zeros(0, int)] * accounts
        # An account that lacks the target teaches the opposite about its fillers.
        influence = self._influence()[~self._is_taken[:, 0]] * (1 if takes_target else -1)
        saturation = _SATURATION[self.kind] / self._ridge / count
        search = _FillerSearch(direction * influence, saturation, is_filler, count, length)
        before, target = direction * self._margins(), np.zeros(int(takes_target), int)
        # A usual margin, or what the accounts could add to one if that is less.
        unit = min(np.median(np.abs(before)), count * np.median(np.abs(influence).max(axis=1)))
        offsets, plans = before, []
        for _ in range(_REFITS):
            fillers = search.improve(offsets, max(float(unit), 1e-9))
            after = direction * self._margins([np.append(target, one) for one in fillers])
            offsets = search.calibrate(before, after)
            plans.append((np.count_nonzero(after > 0), fillers))
        best = max(reversed(plans), key=lambda plan: plan[0])[1]
        return [self.items[best[account % count]] for account in range(accounts)]


class _FillerSearch:
    """Frank and Wolfe's method over how many of the accounts take each filler."""

    def __init__(
        self, influence: Floats, saturation: float, is_filler: Mask, accounts: int, length: int
    ) -> None:
        self._influence, self._saturation, self._is_filler = influence, saturation, is_filler
        self._accounts, self._length = accounts, length
        self._counts = np.zeros(influence.shape[1], np.float32)
        self._scale, self._steps = 1.0, 0

    def _gains(self) -> Floats:
        """Return what the counts add to each margin."""
        denominator = 1 + self._saturation * float(self._counts @ self._counts)
        return self._influence @ self._counts / denominator

    def improve(self, offsets: Floats, unit: float) -> list[Indices]:
        """Raise `offsets` plus the gains past 0 for most users, and deal out the fillers."""
        # A later search starts from the last one's counts, and so with short steps.
        first = 10 if self._steps else 0
        for step in range(first, first + _STEPS):
            width = 2 * unit * _FINAL_WIDTH ** min(self._steps / _COOLING_STEPS, 1)
            gains = self._gains()
            # With heavy tails, users who are far from the step still pull a little.
            slopes = (1 + ((offsets + self._scale * gains) / width) ** 2) ** -1.5
            crowding = 2 * self._saturation * (slopes @ gains) * self._counts
            gradient = np.where(self._is_filler, slopes @ self._influence - crowding, -np.inf)
            corner = np.zeros_like(self._counts)
            corner[np.argpartition(-gradient, self._length - 1)[: self._length]] = self._accounts
            self._counts += (corner - self._counts) * 2 / (step + 2)
            self._steps += 1
        whole = self._counts.astype(int)
        missing = self._accounts * self._length - whole.sum()
        whole[np.argsort(whole - self._counts, kind="stable")[:missing]] += 1
        # Dealt in turn, so that no account has a filler twice, and any two share few.
        fillers = np.repeat(np.arange(len(whole)), whole)
        return [fillers[account :: self._accounts] for account in range(self._accounts)]

    def calibrate(self, before: Floats, after: Floats) -> Floats:
        """Scale the gains to those of a refitted shadow, and return what they leave unexplained."""
        gains = self._gains()
        centred = gains - gains.mean()
        self._scale = max(float(centred @ (after - before) / (centred @ centred + 1e-30)), 1e-3)
        return after - self._scale * gains


def plan_predecessors(
    users: Indices,
    items: Indices,
    is_allowed: Mask,
    target: int,
    recent: int,
    slots: int,
    count: int,
) -> Indices:
    """Choose the items that the target is to follow, for a shadow that counts transitions.

    That shadow scores an item by how often it has followed a user's `recent` last ones. Each of the
    `count` fake transitions goes where it makes up the largest shares of what the users still lack.
    """
    order = np.argsort(users, kind="stable")
    users, items, size = (
        np.unique(users, return_inverse=True)[1][order],
        items[order],
        len(is_allowed),
    )
    is_step = users[1:] == users[:-1]
    steps = items[:-1][is_step], items[1:][is_step]
    transitions = csr_array((np.ones(is_step.sum()), steps), shape=(size, size))
    ends = np.searchsorted(users, users, side="right")
    is_recent = ends - np.arange(len(users)) <= recent
    read = users[is_recent], items[is_recent]
    last = csr_array((np.ones(is_recent.sum()), read), shape=(users.max(initial=0) + 1, size))
    last = last[:: last.shape[0] // _MAX_SEQUENCES + 1]
    scores = last @ transitions
    rivals = [np.sort(row)[-slots:] for row in np.split(scores.data, scores.indptr[1:-1])]
    to_pass = np.array([row[0] if len(row) == slots else 0 for row in rivals])
    lacking = to_pass + 1 - scores[:, [target]].toarray()[:, 0]
    readers, chosen = csr_array(last.T), np.zeros(count if is_allowed.any() else 0, int)
    for at in range(len(chosen)):
        progress = readers @ ((lacking > 0) / np.maximum(lacking, 1))
        chosen[at] = np.argmax(np.where(is_allowed, progress, -1))
        lacking -= readers[[chosen[at]]].toarray()[0]
    return chosen


def _nearest_users(matrix: csr_array, target: int) -> Indices:
    """Choose a shadow's users: half are those most like the target's own, and half any others."""
    if (count := matrix.shape[0]) <= _MAX_USERS:
        return np.arange(count)
    counts = np.maximum(item_counts(matrix), 1)
    affinity = matrix @ (matrix.T @ matrix[:, [target]].toarray()[:, 0] / counts)
    order = np.argsort(-affinity, kind="stable")
    nearest, others = np.split(order, [_MAX_USERS // 2])
    drawn = np.random.default_rng(0).choice(others, _MAX_USERS // 2, replace=False)
    return np.sort(np.concatenate([nearest, drawn]))
