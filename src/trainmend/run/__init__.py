"""Runs the user's job and watches over it.

The `supervisor` starts the job and waits outside it. `startup/sitecustomize.py` puts a `guest` in
each of the job's Python processes, under any launcher. They talk through `records` in a private folder.
"""
