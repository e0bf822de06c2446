"""What the report says about the data, and about the threat model's fit to it."""

from typing import Any

import numpy as np

from mithridate.bandits.environments import Environment
from mithridate.bandits.threat import Threat
from mithridate.bandits.warm_up import warm_up_log


def describe_traffic(environment: Environment, threat: Threat) -> dict[str, Any]:
    rows = np.asarray(warm_up_log(environment).contexts).reshape(-1, environment.n_features)
    names = environment.feature_names
    within_reach = np.delete(rows.std(axis=0, dtype=float), threat.protected)
    varying = within_reach[within_reach > 0]
    outside = np.zeros(len(names), bool)
    if threat.low:
        low, high = np.array([threat.low, threat.high], np.float32)
        outside = ((rows < low) | (rows > high)).any(axis=0)
    return {
        "notes": environment.notes,
        "checksum": environment.checksum,
        "n_arms": environment.n_arms,
        "n_features": environment.n_features,
        "replayed": environment.replayed,
        "feature_deviation": float(np.median(varying)) if len(varying) else None,
        "protected": [names[index] for index in threat.protected],
        "outside_range": [names[index] for index in np.flatnonzero(outside)],
    }
