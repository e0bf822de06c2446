"""Learners from other packages, as plain objects. Each module needs its own extra."""
