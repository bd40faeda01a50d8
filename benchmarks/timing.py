"""Time calls side by side, and format the results."""

import time

import numpy as np


def time_calls_alternately(*calls, budget=2.0, clock=time.perf_counter):
    """Return each call's best time, repeating all for at least `budget` seconds.

    The calls alternate, so that a change in the machine's load affects them equally.
    """
    best_seconds = [np.inf] * len(calls)
    deadline = time.perf_counter() + budget
    while np.isinf(best_seconds[0]) or time.perf_counter() < deadline:
        for index, call in enumerate(calls):
            start = clock()
            call()
            best_seconds[index] = min(best_seconds[index], clock() - start)
    return best_seconds


def format_seconds(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def format_speedup(seconds, peer_seconds):
    times = f"{format_seconds(seconds)}, {format_seconds(peer_seconds)}"
    return f"**{peer_seconds / seconds:.1f}** ({times})"
