"""Repairs of replies."""
