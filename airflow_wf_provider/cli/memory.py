"""Gives the memory of a wide task back, since one process runs all the tasks of the command line."""

import contextlib
import gc
import sys

from airflow_wf_provider.engine.run import Context

LEFTOVER_BLOCKS = 500_000  # about 50 MB of Python's objects
_M_MMAP_THRESHOLD, _LARGE_BYTES = -3, 2**17


class Leftovers:
    """What tasks leave in caches, in reference cycles and in the C library's heap."""

    def __init__(self, context: Context) -> None:
        self._context, self._blocks = context, sys.getallocatedblocks()

    def free(self) -> None:
        """Call it while no task runs. It does nothing after small ones."""
        if sys.getallocatedblocks() < self._blocks + LEFTOVER_BLOCKS:
            return
        import ctypes

        self._context.languages.clear()
        self._context.repeats.clear()
        gc.collect()
        with contextlib.suppress(AttributeError):  # only glibc has these
            libc = ctypes.CDLL(None)
            libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)  # or it keeps freed buffers of up to 32 MiB
            libc.malloc_trim(0)
        self._blocks = sys.getallocatedblocks()
