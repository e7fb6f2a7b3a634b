"""Benchmark language models on your own GPU box."""

__version__ = "0.1.0"
