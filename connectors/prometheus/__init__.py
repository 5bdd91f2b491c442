"""The `prometheus` and `scrape` sources."""
