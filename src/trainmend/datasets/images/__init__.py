"""Decodes images, on every core. Only the worker processes import a decoder."""
