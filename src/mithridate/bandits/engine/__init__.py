"""The round, its two drivers and one trial. It knows no particular learner or attack."""
