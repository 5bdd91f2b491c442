"""The `file` source: files that are followed as they grow and rotate."""
