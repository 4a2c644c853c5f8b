"""The working parts of the pins extension."""
