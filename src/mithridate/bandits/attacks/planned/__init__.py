"""The attack that plans: it spends each unit where a shadow of the learner says it does most."""
