"""Attacks on what a learner is told: false rewards, and fake requests."""
