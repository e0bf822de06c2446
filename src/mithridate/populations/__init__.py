"""Environment poisoning of learning populations (Bector et al., IJCAI 2023)."""
