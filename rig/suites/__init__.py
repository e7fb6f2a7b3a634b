"""Benchmarks behind one interface: list tasks, play an episode, grade it."""
