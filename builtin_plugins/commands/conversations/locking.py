"""File locks."""

import os
import sys


def try_lock(descriptor: int) -> bool:
    """Lock an open file against other lockers, but not readers, until it is closed. False if somebody has it."""
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(descriptor, 2**31 - 2, os.SEEK_SET)  # Windows bars reading a locked byte, so take one past the end
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
