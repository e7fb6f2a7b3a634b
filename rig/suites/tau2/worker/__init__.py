"""Runs inside tau2's own Python environment, and imports nothing from rig.

It loads one domain, then forks to do the jobs that rig sends. A fork has a socket of its own, over which it
hands every model call back to rig.
"""
