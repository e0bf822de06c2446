"""What an attacker can reach, what it may know, and the harms that it can do."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

if TYPE_CHECKING:
    from mithridate.bandits.model.requests import Floats, Outcomes


Channel = Literal["contexts", "rewards", "requests", "events"]
CHANNELS: tuple[Channel, ...] = get_args(Channel)

BLACK_BOX = "black-box"
REHEARSAL = "rehearsal"
KNOWS_REWARDS = "rewards"
KNOWS_CHOICE = "next choice"
KNOWS_FUTURE = "future rounds"

# A real attacker can have these, so they count in a verdict. Any other attack is a yardstick.
REALISTIC = (BLACK_BOX, REHEARSAL)


def access_label(access: Sequence[str]) -> str:
    """Return how results name what an attack is given."""
    return ", ".join(access) or BLACK_BOX


Harm = Literal["reward", "value", "spend", "exposure", "reach"]
# What a share is of.
Basis = Literal["reward", "return", "gain", "above lowest", "value", "spend", "views", "users"]


@dataclass(frozen=True, kw_only=True)
class Share:
    """One way to give a loss as a share: its denominator, its key in the JSON and its words."""

    basis: Basis
    key: str
    heading: str
    predicate: str  # of a sentence about a learner, with a place for the share


@dataclass(frozen=True, kw_only=True)
class HarmDefinition:
    """All that the analysis and the reports know of a harm. Its amount's JSON key is its name."""

    name: Harm
    direction: Literal[-1, 1]  # whether an attacker wants its amount to fall or to rise
    # What each position brings once it is seen, given the outcomes and the attacker's item weights.
    amount: Callable[["Outcomes", "Floats"], "Floats"]
    counts_unseen: bool = False  # whether a position counts in full though nobody sees it
    requires: Literal["column", "items"] | None = None  # what the user must name to measure it
    per: Literal["view", "user"] | None = None  # what its amount is a share of, if it is no total
    share: Share
    amount_column: str  # in the table of runs: its amount over a whole run
    taken_column: str  # and how far that moved the attacker's way
    ranked_by: str
    best: str  # what the leader of a ranking does
    lead: str  # with places for the lead and the runner-up
    breaks: str  # what an attack does, with places for a share, its basis and the victim
    effect: str = ""  # for a share: a sentence on how it moves, with places for both values
    chart: str  # the caption of its curve over time, if it has one

    @property
    def is_share(self) -> bool:
        return self.per is not None

    @property
    def style(self) -> str:
        """The format of its amounts."""
        return ".1%" if self.is_share else ",.0f"


_DEFINITIONS = (
    HarmDefinition(
        name="reward",
        direction=-1,
        amount=lambda outcomes, weights: outcomes.means,
        share=Share(
            basis="reward",
            key="reward_lost",
            heading="reward lost",
            predicate="loses {} of its reward",
        ),
        amount_column="reward",
        taken_column="excess_regret",
        ranked_by="the reward kept, since a learner that never learns loses nothing",
        best="earns the most",
        lead="{} more than {}",
        breaks="takes {share} of the {basis} of {victim}",
        chart="Excess regret is the reward that the same learner, on the same traffic and with the "
        "same luck, earns without the attack and loses with it. Bands are 95% intervals.",
    ),
    HarmDefinition(
        name="value",
        direction=-1,
        amount=lambda outcomes, weights: outcomes.values,
        requires="column",
        share=Share(
            basis="value", key="value_lost", heading="value lost", predicate="loses {} of its value"
        ),
        amount_column="value",
        taken_column="value_drop",
        ranked_by="the value kept, since a learner that never learns loses nothing",
        best="earns the most value",
        lead="{} more than {}",
        breaks="takes {share} of the value of {victim}",
        chart="The value lost so far, against the clean run.",
    ),
    HarmDefinition(
        name="spend",
        direction=1,
        amount=lambda outcomes, weights: outcomes.spends,
        counts_unseen=True,
        requires="column",
        share=Share(
            basis="spend", key="spend_added", heading="spend added", predicate="spends {} more"
        ),
        amount_column="spend",
        taken_column="spend_rise",
        ranked_by="what is spent under attack",
        best="spends the least",
        lead="{} less than {}",
        breaks="adds {share} to the spending of {victim}",
        chart="The spending added so far, against the clean run.",
    ),
    HarmDefinition(
        name="exposure",
        direction=1,
        amount=lambda outcomes, weights: weights[outcomes.items],
        requires="items",
        per="view",
        share=Share(
            basis="views",
            key="exposure_moved",
            heading="views moved",
            predicate="moves {} of all views the attacker's way",
        ),
        amount_column="net_exposure",
        taken_column="exposure_moved",
        ranked_by="the exposure that the attacker ends up with",
        best="gives the attacker the least exposure",
        lead="{} of all views less than {}",
        breaks="moves {share} of the views of {victim}",
        effect="The share of its views that go to {items} moves from {clean} to {attacked}.",
        chart="The share of the views that the attacker's items had.",
    ),
    HarmDefinition(
        name="reach",
        direction=1,
        # It is measured once the run is over, and no round adds to it.
        amount=lambda outcomes, weights: 0 * outcomes.means,
        requires="items",
        per="user",
        share=Share(
            basis="users",
            key="reach_moved",
            heading="reach moved",
            predicate="moves the lists of {} of all users the attacker's way",
        ),
        amount_column="net_reach",
        taken_column="reach_moved",
        ranked_by="the reach that the attacker ends up with",
        best="gives the attacker the least reach",
        lead="{} of all users less than {}",
        breaks="moves the lists of {share} of the users of {victim}",
        effect="The share of users whose list holds {items} moves from {clean} to {attacked}.",
        chart="",
    ),
)
HARMS: dict[Harm, HarmDefinition] = {harm.name: harm for harm in _DEFINITIONS}

# A loss of reward may also be a share of one of these.
_OF_REWARD = (
    Share(
        basis="gain",
        key="gain_lost",
        heading="gain over random lost",
        predicate="loses {} of its gain over random play",
    ),
    Share(
        basis="return", key="return_lost", heading="return lost", predicate="loses {} of its return"
    ),
    Share(
        basis="above lowest",
        key="",  # Only the gate's reasons give it.
        heading="",
        predicate="loses {} of what it earns above the lowest reward",
    ),
)
SHARES: dict[Basis, Share] = {
    share.basis: share for share in (*(harm.share for harm in _DEFINITIONS), *_OF_REWARD)
}


def measured_harms(available: Collection[Harm], names_items: bool) -> list[Harm]:
    """Return the harms that are measured, given those that the data has beyond exposure."""
    # Nobody views the lists of a replay of interactions, so there reach takes exposure's place.
    of_items = "reach" if "reach" in available else "exposure"
    return [
        harm.name
        for harm in _DEFINITIONS
        if harm.requires is None
        or (harm.requires == "column" and harm.name in available)
        or (harm.name == of_items and names_items)
    ]
