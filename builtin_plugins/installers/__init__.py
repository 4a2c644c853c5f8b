"""Fetching plugins, and keeping each project's copies."""
