"""Reads a run's folder, while the job runs or long afterwards, and turns what it holds into facts."""
