"""The decoy attack on contexts, and what it remembers about a learner."""
