"""The configuration file: its model, loading and checks."""

from monitor.config.loading import load
from monitor.config.model import Config
from monitor.config.yaml_document import ConfigError

__all__ = ["Config", "ConfigError", "load"]
