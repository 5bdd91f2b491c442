"""Judging past events offline, with the pipelines that the daemon runs."""
