"""The `guardband` command. To start quickly, each command imports its heavy dependencies when it runs."""

import atexit
import gc
import importlib
import inspect
import os
import sys

import typer

# Maps each command to its module in `commands`. That module has a function, or a Typer group of subcommands,
# with the command's name.
COMMANDS = {
    "demo": "demo",
    "init": "init",
    "check": "check",
    "schema": "check",
    "replay": "replay",
    "gate": "gate",
    "advise": "advise",
    "test": "test",
    "plan": "plan",
    "run": "run",
    "status": "status",
    "incidents": "status",
    "explain": "explain",
    "report": "report",
    "backup": "backup",
    "move": "backup",
    "switch": "switch",
    "audit": "audit_export_import",
    "resolve": "resolve_silence_resend",
    "silence": "resolve_silence_resend",
    "silences": "resolve_silence_resend",
    "unsilence": "resolve_silence_resend",
    "resend": "resolve_silence_resend",
}


def build(names: list[str]) -> typer.Typer:
    """The application with only these commands, so that the modules of the others are not imported."""
    app = typer.Typer(
        help="Watch a deployed model's constraints, prove violations, and page, retrain or stop it.",
        epilog="New here? Run: guardband demo",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    for name in names:
        command = getattr(importlib.import_module(f"{__name__}.commands.{COMMANDS[name]}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    _keep_examples_whole(app)
    return app


def _keep_examples_whole(app: typer.Typer) -> None:
    """Stop Click from wrapping each example, so that it can be pasted. A backspace is Click's marker."""
    for command in app.registered_commands:
        text = inspect.cleandoc(command.help or command.callback.__doc__ or "")
        command.help = text.replace("\n\nExample:", "\n\n\b\nExample:")
    for group in app.registered_groups:
        assert group.typer_instance
        _keep_examples_whole(group.typer_instance)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"guardband {version('guardband')}")
        raise typer.Exit


def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


def main() -> None:
    # Nothing here needs BLAS threads, and starting them costs CPU time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Nor are pydantic's plugins wanted, and looking for them reads every installed package's metadata.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")
    # Skip garbage collections that would find nothing: those during imports, and the one at exit.
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)
    if sys.argv[1:2] == ["run"]:
        # Arrow's own allocator keeps freed memory for each thread, which adds up to 125 MiB to the peak.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if sys.argv[1:2] == ["replay"]:
        from connectors.decode.deferred_pandas_import import defer_pandas

        defer_pandas()
        # Once a block this large has been freed, glibc reuses the memory of NumPy's temporary arrays, and
        # does not fetch new pages for each. See the dynamic M_MMAP_THRESHOLD in mallopt(3).
        bytes(30 * 2**20)
    app = build([name for name in sys.argv[1:2] if name in COMMANDS] or list(COMMANDS))
    try:
        app(prog_name="guardband")
    except Exception as error:
        from rules.core.errors import InputError
        from rules.core.safe_text import plain

        if not isinstance(error, InputError):
            raise
        for line in str(error).split("\n"):
            typer.echo(f"error: {plain(line)}", err=True)
        sys.exit(2)
