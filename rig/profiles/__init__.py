"""Finding and loading profiles, and holding them to their locks."""
