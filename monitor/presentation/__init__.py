"""The wording that notices, pages and the command line use."""
