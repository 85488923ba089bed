"""Data loading: which batch is where, how long the job waits for it, and going past a bad one."""
