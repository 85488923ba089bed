"""Keeps a dry run harmless: the user's files stay as they are, and nothing made up leaves the process."""

from trainmend.dry.guard.guard import Guard
from trainmend.dry.guard.stopping import Unguarded

__all__ = ["Guard", "Unguarded"]
