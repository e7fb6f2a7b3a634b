"""The cache, downloads, pinned environments and child processes."""
