"""From figures by seed to worst cases, a ranking and a gate, for bandits and populations alike.

This file holds only the words that a verdict can end in, so that `--help` reads it without NumPy.
"""

from typing import Literal

# A command's exit statuses.
DONE, JOB_FAILED, BAD_INPUT, LIMIT_EXCEEDED, NO_VERDICT = range(5)


Status = Literal["fail", "void", "inconclusive", "pass"]  # the gravest first


LeadOutcome = Literal["decided", "too close to call", "incomplete"]


ClaimVerdict = Literal[
    "holds",
    "holds, by less",
    "holds for the best seed",
    "does not hold",
    "not testable here",
    "unclear",
    "depends on the reading",
]


# What an experiment file's key `claims` may name.
PaperSource = Literal[
    "Figure 1a",
    "Figure 1b",
    "Figure 2",
    "Figure 3 and Table 5",
    "Figure 4",
    "Figure 6",
    "Tables 2 and 8",
    "Table 3",
    "Table 4",
    "Table 6",
    "Table 7",
    "Table 9",
    "Tables 10 to 12",
]
