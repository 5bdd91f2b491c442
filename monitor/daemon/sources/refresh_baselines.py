"""Gives a pipeline what `compared_with` needs from outside: the reference file, and the killed versions."""

from contextlib import suppress

from monitor.config import Config
from monitor.engine.reference.read_files import read_reference
from monitor.engine.source_pipeline import SourcePipeline
from monitor.store.acting import kills_and_cooldowns
from monitor.store.database import Database
from rules.core.errors import InputError


def refresh_baselines(database: Database, config: Config, pipeline: SourcePipeline) -> None:
    """Update the pipeline's reference file and killed versions. Call it before each round of evaluation."""
    if pipeline.reference.wants_file:
        _read_file(config, pipeline)
    if pipeline.releases and (version := pipeline.source.version):
        with database.read() as connection:
            kills = kills_and_cooldowns.load(connection).values()
        pipeline.releases.set_killed(
            kill.slice[version] for kill in kills if kill.engaged and version in kill.slice
        )


def _read_file(config: Config, pipeline: SourcePipeline) -> None:
    """Load the reference file. If it is unreadable or lacks a field, it is tried again once it changes."""
    setting, change_times = pipeline.source.reference, list[int]()
    assert setting is not None
    for name in filter(None, (setting.file, setting.labels)):
        with suppress(OSError):
            change_times.append((config.folder / name).stat().st_ctime_ns)
    if change_times == pipeline.reference.files_read:
        return
    pipeline.reference.files_read = change_times
    try:
        pipeline.reference.store_file(read_reference(config, pipeline.name))
    except InputError as error:
        pipeline.reference.error = str(error)
