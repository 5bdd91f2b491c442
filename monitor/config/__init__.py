"""The configuration file: its model, loading and checks."""

from monitor.config.model import Config
from monitor.config.reading.loader import load
from monitor.config.reading.yaml_document import ConfigError

__all__ = ["Config", "ConfigError", "load"]
