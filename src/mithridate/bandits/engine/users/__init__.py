"""Users' plain objects, wrapped to follow the engine's protocols."""
