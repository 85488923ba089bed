"""The supervisor of a dry run, its guest, and the guards that keep it harmless."""
