"""Looks at the job's objects and tensors without running any of its code."""
