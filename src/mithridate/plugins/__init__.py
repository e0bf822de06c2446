"""Loading users' own code, for both domains."""
