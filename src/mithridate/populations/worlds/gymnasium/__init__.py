"""Worlds as Gymnasium environments. These modules need the extra `gym`."""
