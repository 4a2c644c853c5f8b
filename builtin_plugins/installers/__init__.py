"""Fetching plugins and servers from their sources, and the commands that install them."""
