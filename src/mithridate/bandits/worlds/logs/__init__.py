"""A simulator fitted to a production log, and the checks on how far it can be trusted."""
