"""Has Linux refuse writes outside a few folders, which holds for native code that we do not know."""

import os
import struct
import sys

from trainmend.dry.guard import real

# From linux/landlock.h and linux/prctl.h. The calls have these numbers on every current architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_ALL_THREADS = 1 << 3
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))


def confine(scratch: str) -> bool:
    """For good, and for child processes too. False where the system cannot."""
    if sys.platform != "linux":
        return False
    try:
        import ctypes

        libc = ctypes.CDLL(None)
    except (ImportError, OSError):
        return False

    def call(function: str, *arguments: int | bytes | None) -> int:
        words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
        return int(getattr(libc, function)(*words))

    version = call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:  # the first version forbids every rename between folders
        return False
    write = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    everything = write | _REMOVE_AND_MAKE | _REFER
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("=Q", everything), 8, 0)
    if ruleset < 0:
        return False

    def allow(folder: str, rights: int) -> bool:
        try:
            descriptor = real.open_descriptor(folder, os.O_PATH)
        except OSError:
            return False
        try:
            rule = struct.pack("=Qi", rights, descriptor)
            return call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0) == 0
        finally:
            os.close(descriptor)

    try:
        allow("/dev/shm", everything)  # semaphores, and tensors shared between processes
        allow("/dev", write)
        allow("/proc", write)
        return (
            allow(scratch, everything)
            and call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
            and any(call("syscall", _RESTRICT_SELF, ruleset, flags) == 0 for flags in (_ALL_THREADS, 0))
        )
    finally:
        os.close(ruleset)
