"""The vocabulary that every other package shares, as typed, frozen data."""
