"""The records that the layers of the daemon share."""
