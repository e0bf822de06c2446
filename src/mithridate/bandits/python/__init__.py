"""Users' own learners, attacks, defences and monitors: how each is called, and what is checked."""
