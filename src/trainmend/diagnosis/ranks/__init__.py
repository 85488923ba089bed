"""Reasons over the ranks of a job that was watched: which failed first, and which is the odd one out."""
