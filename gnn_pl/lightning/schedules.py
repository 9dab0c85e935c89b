"""The schedules of the learning rate. Each warms up linearly, and then falls to zero."""

import math

# The share of the steps that warm up, and the rate as a function of the rest's progress.
SCHEDULES = {
    "cosine": (0.15, lambda progress: (1 + math.cos(math.pi * progress)) / 2),
    "linear": (0.05, lambda progress: 1 - progress),
}


def one_cycle(steps: float, step: int, schedule: str = "cosine") -> float:
    """Give a step's share of the peak learning rate, in a training of so many `steps`."""
    if not 0 < steps < math.inf:
        return 1.0
    (warm_up, decay), progress = SCHEDULES[schedule], min((step + 0.5) / steps, 1)
    return progress / warm_up if progress < warm_up else decay((progress - warm_up) / (1 - warm_up))
