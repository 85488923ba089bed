"""Counts steps, and warns of a loss that is not finite, an idle GPU and a slow loader."""
