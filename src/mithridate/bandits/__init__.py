"""Poisoning of contextual bandits: their contexts, their rewards and their requests."""
