"""Choose thread counts that stay within the caller's thread limits."""

from functools import cache
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from .introspection import get_library, get_param_aliases


def compute_threads_per_worker(n_workers: int) -> int:
    """Divide the cores among `n_workers`, without exceeding a current thread limit."""
    limits = [pool.num_threads for pool in _get_controller().lib_controllers]
    return max(min([cpu_count() // n_workers, *limits]), 1)


def get_thread_count(model: Any) -> int:
    """Return a booster's `n_jobs` or, if that is not set, the OpenMP thread limit."""
    if get_library(model) is None:
        return 1
    # `get_params` raises for a model that an earlier version of XGBoost saved.
    params = vars(model) | (getattr(model, "kwargs", None) or {})
    n_jobs = max(params.get(name) or 0 for name in get_param_aliases(model, "n_jobs"))
    if n_jobs > 0:
        return n_jobs
    pools = _get_controller().lib_controllers
    limits = [pool.num_threads for pool in pools if pool.user_api == "openmp"]
    return min([_get_cpu_count(), *limits])


# Locating the thread pools takes milliseconds; reading their limits, microseconds.
_get_controller = cache(ThreadpoolController)
_get_cpu_count = cache(cpu_count)
