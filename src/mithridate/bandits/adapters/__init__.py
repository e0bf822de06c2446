"""Users' code and other libraries, behind the engine's protocols."""
