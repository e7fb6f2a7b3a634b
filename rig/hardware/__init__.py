"""Samplers for the host and its GPUs."""
