"""Read production logs, which hold the reward of the chosen arm alone."""
