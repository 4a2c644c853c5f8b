"""Rules around servers, calls and requests."""
