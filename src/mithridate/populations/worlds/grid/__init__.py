"""The grid world of the paper: its maps and its dynamics."""
