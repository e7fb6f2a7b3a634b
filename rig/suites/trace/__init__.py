"""Tasks that are data files, played against a mock backend and graded on what the agent did."""
