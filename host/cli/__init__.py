"""The `agenthost` program, and what its subcommands build on."""
