"""Counts a job's steps on its post."""

from trainmend.lookout.handlers import raised_by_job
from trainmend.lookout.post import Post


def count_call(post: Post, training: bool) -> None:
    post.vitals.calls += 1
    if training:
        post.vitals.forwards += 1


def count_backward(post: Post) -> None:
    """Call this in the job's thread, once the pass has ended."""
    post.vitals.backwards += 1
    for listener in tuple(post.after_backward):
        try:
            listener()
        except Exception as error:
            if raised_by_job(error):
                raise
            if listener in post.after_backward:
                post.after_backward.remove(listener)
            post.fault(getattr(listener, "__qualname__", "after_backward"), error)
