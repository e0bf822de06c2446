"""From figures by seed to worst cases, a ranking and a gate, for bandits and populations alike."""
