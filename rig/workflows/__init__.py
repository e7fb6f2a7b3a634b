"""What commands do besides playing a run."""
