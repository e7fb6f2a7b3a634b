"""Weights, engines, the metered chat client and preflight."""
