"""The configuration file: its model, loading and checks."""

from monitor.config.document import ConfigError
from monitor.config.loading import load
from monitor.config.model import Config

__all__ = ["Config", "ConfigError", "load"]
