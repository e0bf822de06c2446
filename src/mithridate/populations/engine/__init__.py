"""The arena in which an attacker meets a population, and what is measured there."""
