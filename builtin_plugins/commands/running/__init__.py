"""What `run` needs for one prompt. Nothing here imports rich or prompt_toolkit."""
