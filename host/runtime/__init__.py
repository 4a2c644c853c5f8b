"""Runs, and the models and servers that they use."""
