"""A direct search for a terrain that steers the population."""
