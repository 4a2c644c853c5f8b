"""Trust and masking. They are in the kernel so that no agent.toml can turn them off."""
