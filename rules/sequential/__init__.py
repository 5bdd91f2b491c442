"""The sequential tests behind every kind with confidence bounds. `rules.stats` defines their terms."""
