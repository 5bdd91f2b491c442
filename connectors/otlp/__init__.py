"""The `otlp` source: OpenTelemetry spans and logs."""
