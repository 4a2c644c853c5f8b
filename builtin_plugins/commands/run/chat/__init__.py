"""The chat that `run` opens when it is given no prompt."""
