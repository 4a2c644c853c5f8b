"""The working parts of the approval extension."""
