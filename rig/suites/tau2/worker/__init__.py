"""Runs inside tau2's own Python environment, and imports nothing from rig.

It loads one domain, then forks for each job that rig sends. A job has a socket of its own, over which it
hands every model call back to rig.
"""
