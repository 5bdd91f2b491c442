"""Turns CSV, JSON, Parquet and other input into typed frames."""
