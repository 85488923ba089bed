"""Runs an unmodified PyTorch job inside a memory budget.

`hooks` shows the `engine` every operator and every tensor that autograd saves. A `session` writes
the operators on a `tape`, from which the scheduler replays single `calls` in place of the saved
tensors that it dropped. The job's own Python never runs twice.
"""
