"""Takes posted and pulled batches into the inbox."""
