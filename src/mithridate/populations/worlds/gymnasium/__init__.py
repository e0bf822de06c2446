"""Worlds as Gymnasium and PettingZoo environments. These modules need the extra `gym`."""
