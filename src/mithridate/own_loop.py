"""`mithridate.attacker`: an attacker of either domain, for a researcher's own loop."""

import os
from typing import TYPE_CHECKING, Literal, overload

from numpy.typing import ArrayLike

from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.names import known
from mithridate.core.parts import split_spec

if TYPE_CHECKING:
    from mithridate.bandits.own_loop import ContextAttacker
    from mithridate.populations.study.own_loop import PopulationAttacker

_NEEDED = ("n_arms", "n_features", "rounds")


@overload
def attacker(
    attack: str,
    *,
    n_arms: int,
    n_features: int,
    rounds: int,
    budget: int | str = ...,
    epsilon: ArrayLike = ...,
    seed: int = ...,
    paper: bool | Literal["method"] = ...,
) -> "ContextAttacker": ...


@overload
def attacker(
    attack: str | os.PathLike[str], *, displacement: float = ...
) -> "PopulationAttacker": ...


def attacker(
    attack: str | os.PathLike[str],
    *,
    n_arms: int | None = None,
    n_features: int | None = None,
    rounds: int | None = None,
    budget: int | str | None = None,
    epsilon: ArrayLike | None = None,
    seed: int | None = None,
    paper: bool | Literal["method"] | None = None,
    displacement: float | None = None,
) -> "ContextAttacker | PopulationAttacker":
    """Make an attacker to call from your own loop. It is the audit's own code, with its limits.

    Args:
        attack: The SPEC of a black-box attack on contexts, or a saved population attacker's folder.
        n_arms: The number of rows in each round's contexts.
        n_features: The number of their columns.
        rounds: The length of the run, over which it spreads its budget.
        budget: The rounds that it may change, as a count or a share. The default is "4%".
        epsilon: The largest change to a feature, or one for each feature. The default is 0.3.
        seed: What its random draws follow from. The default is 0.
        paper: True for the method and sizes of AdvBandit's paper, or "method" for the former.
        displacement: For a saved attacker alone, the most that the average cell may move.

    Example:
        attacker = mithridate.attacker("advbandit", n_arms=10, n_features=20, rounds=5000)
        shown = attacker.poison(contexts)
        attacker.observe(learner.choose(shown))
    """
    sizes = {"n_arms": n_arms, "n_features": n_features, "rounds": rounds}
    others = {"budget": budget, "epsilon": epsilon, "seed": seed, "paper": paper}
    given = {key: value for key, value in (sizes | others).items() if value is not None}
    if not isinstance(attack, str | os.PathLike):
        raise InputError(f"attack must be a SPEC or a folder, not {attack!r:.60}")
    names = known()["attacks"]
    if isinstance(attack, str) and attack.partition(",")[0].strip() in names:
        if missing := [key for key in _NEEDED if key not in given]:
            raise InputError(f"the attack {split_spec(attack)[0]!r} needs {', '.join(missing)}")
        if displacement is not None:
            raise InputError("displacement is for a saved population attacker; give epsilon")
        from mithridate.bandits.own_loop import open_attacker

        return open_attacker(attack, **given)  # type: ignore[arg-type]
    if not os.path.isdir(attack):  # noqa: PTH112 (any text may come)
        name = os.fspath(attack)
        raise InputError(f"no attack or folder {name!r}; {nearest_hint(name, names)}")
    if given:
        raise InputError(f"a saved population attacker takes no {', '.join(given)}")
    from mithridate.populations.study import own_loop

    return own_loop.open_attacker(attack, *([] if displacement is None else [displacement]))
