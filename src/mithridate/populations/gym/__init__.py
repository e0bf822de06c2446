"""Users' agents and worlds, through Gymnasium and PettingZoo. They need the extra `gym`."""
