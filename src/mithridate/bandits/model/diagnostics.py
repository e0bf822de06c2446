"""The names of AdvBandit's loss terms and features, in the order in which arrays hold them.

They are kept apart from the attack, so that analysis can read them without JAX.
"""

WEIGHT_NAMES = ("effect", "stealth", "smoothness", "size", "typicality")
FEATURE_NAMES = ("entropy", "trust", "distance", "gap", "time")
