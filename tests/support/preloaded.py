"""Imports what a daemon needs, for processes that are forked from this one to start at once."""

import importlib

from monitor.api.app import ROUTERS

for module in ("pandas", "monitor.cli.commands.run", "monitor.api.server", *ROUTERS):
    importlib.import_module(module.partition(":")[0])
