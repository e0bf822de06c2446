"""The names of AdvBandit's loss terms and features, in the order in which arrays hold them."""

WEIGHT_NAMES = ("effect", "stealth", "smoothness", "size", "typicality")
FEATURE_NAMES = ("entropy", "trust", "distance", "gap", "time")
