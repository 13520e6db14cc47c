"""In a scout: holds every numerical library to one thread, since the pools that they had are gone."""

import contextlib
import ctypes
import os
import re

_LIBRARY = rb"/\S.*/lib(?:[gi]?omp|[^/\n]*openblas|mkl_rt|blis)[^/\n]*\.so[.\d]*$"
# With no level of parallelism allowed, even a region that asks for a number of threads gets one.
_SETTERS = {
    "omp_set_num_threads": 1,
    "omp_set_max_active_levels": 0,
    "MKL_Set_Num_Threads": 1,
    "bli_thread_set_num_threads": 1,
}


def limit() -> None:
    """Wheels bring their own copies of these libraries, so each that is loaded is looked up by its path."""
    with open("/proc/self/maps", "rb") as maps:
        paths = set(re.findall(_LIBRARY, maps.read(), re.MULTILINE))
    for path in paths:
        with contextlib.suppress(OSError):
            _limit(ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD))


def _limit(library: ctypes.CDLL) -> None:
    for name, value in _SETTERS.items():
        if setter := getattr(library, name, None):
            setter(ctypes.c_long(value))
    with contextlib.suppress(ValueError):  # OpenBLAS's own setter would first start a whole new pool
        ctypes.c_int.in_dll(library, "blas_cpu_number").value = 1
