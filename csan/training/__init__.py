"""Losses, the reward, the loop and its checkpoints."""
