"""The paper's attack, which learns to reshape the terrain from encoded traces."""
