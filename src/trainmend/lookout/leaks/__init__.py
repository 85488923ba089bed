"""Notices memory that grows with every step, and finds the line that keeps it."""
