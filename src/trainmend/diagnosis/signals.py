"""Signals by number, as a job on any system may have met them."""

import signal

SIGKILL = 9  # Windows has no name for it


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
