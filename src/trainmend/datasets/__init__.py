"""A data set in, findings out: `formats` read it into one model, `images` decodes, and `rules` judge.

The decoding processes import this package, so it imports nothing itself. Start at `checking.py`.
"""
