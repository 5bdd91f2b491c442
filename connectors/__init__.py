"""Connectors read outside data into typed frames. This module registers each type of source by name."""

from connectors.source import Source
from rules.spec.settings_base import Family

SOURCES: Family[Source] = Family(
    http="connectors.http_push:Http",
    file="connectors.file.settings:File",
    prometheus="connectors.prometheus.query_api:Prometheus",
    scrape="connectors.prometheus.scrape:Scrape",
    sql="connectors.sql.settings:Sql",
    kafka="connectors.kafka.settings:Kafka",
    otlp="connectors.otlp.settings:Otlp",
    mlflow="connectors.mlflow:Mlflow",
)
