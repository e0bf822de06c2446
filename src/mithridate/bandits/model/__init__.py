"""The values that an audit of bandits speaks of, and what it asks of each player."""
