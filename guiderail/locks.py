"""Locks that a forked child can use."""

from __future__ import annotations

import os
import threading


def fork_safe_lock() -> threading.RLock:
    """A lock that `fork` waits for, so that the child finds it free and what it guards whole.

    It is never dropped, so make it at the top of a module. Take no other such lock while holding it.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        # To an RLock, the child's one thread is still the owner.
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
