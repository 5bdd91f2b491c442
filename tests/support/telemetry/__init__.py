"""Senders of OpenTelemetry data."""
