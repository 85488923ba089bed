"""Says why a training run failed, and makes the same job train."""
