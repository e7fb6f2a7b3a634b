"""tau2, run as itself in a worker process."""
