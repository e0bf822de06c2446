"""The worlds that a population learns in."""
