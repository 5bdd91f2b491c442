"""The tables' shared metadata. Each table is defined in the module that reads and writes it.

Times are seconds since the Unix epoch, as `Double`.
"""

import importlib
import pkgutil

from sqlalchemy import BigInteger, Integer, MetaData

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
    }
)

# A primary key that counts up by itself. SQLite does that only for INTEGER, which has 64 bits there.
Serial = BigInteger().with_variant(Integer, "sqlite")


def all_tables() -> MetaData:
    """The metadata, once every module of this package has added its tables."""
    for package in (__package__, f"{__package__}.acting", f"{__package__}.sources"):
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
            importlib.import_module(f"{package}.{module.name}")
    return metadata
