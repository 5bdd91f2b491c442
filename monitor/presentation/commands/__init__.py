"""The sentences that only one command prints."""
