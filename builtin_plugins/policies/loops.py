"""Stops a model that repeats itself."""
