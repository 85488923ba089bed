"""Keeps watch inside one of the job's processes, in no framework's terms.

Each framework's own lookout, `frameworks/NAME/lookout`, reports to a `post`. All of this loads in the
user's Python, so it needs nothing but the standard library.
"""
