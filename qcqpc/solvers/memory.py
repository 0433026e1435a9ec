"""Refusing work that cannot fit in memory, before it starts."""

from __future__ import annotations

from qcqpc.qcqp.errors import ModelError

_ALWAYS_FITS = 2**26  # Bytes. Asking the system would cost a small solve more than it takes.


def require_memory(size: float, work: str, remedy: str) -> None:
    """Raise a ModelError if `work`, a phrase that starts a sentence, needs `size` bytes in vain."""
    if size > _ALWAYS_FITS and size > (free := available_memory()):
        raise ModelError(
            f"{work} needs about {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free.",
            remedy,
        )


def available_memory() -> float:
    """Return the bytes that the machine has free, or that `ulimit -v` leaves if that is less."""
    import psutil

    free, process = float(psutil.virtual_memory().available), psutil.Process()
    if hasattr(process, "rlimit"):
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        if limit != psutil.RLIM_INFINITY:
            free = min(free, limit - process.memory_info().vms)
    return free
