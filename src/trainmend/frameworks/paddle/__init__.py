"""All that knows Paddle."""
