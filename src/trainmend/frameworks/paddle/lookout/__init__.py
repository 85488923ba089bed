"""Reports on a Paddle job to a `Post`. Each of the `PARTS` has `install(post)`, and works without the rest."""

PARTS = ("steps", "ranks", "loaders", "tensors")
