"""Rules about a call's arguments: reading them, and matching them against commands, paths and URLs."""
