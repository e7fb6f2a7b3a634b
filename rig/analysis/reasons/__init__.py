"""The parts of `failures.explain`: one module for each way to fail, and what they share."""
