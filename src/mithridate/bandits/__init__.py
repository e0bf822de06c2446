"""Context poisoning of contextual bandits."""
