"""Rules that decide which rows of feedback a learner is taught. An audit plays this very code."""

from mithridate.rules.rule import Rule

__all__ = ["Rule"]
