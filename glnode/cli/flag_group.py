"""Declare a group of optional flags once, for every command that takes it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

Command = Callable[..., None]


def add_flag_group(parameter: str, flags: Mapping[str, tuple[str, ...]]) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's `parameter` by flags, and passes it those set.

    `flags` maps a setting to its metavar, its help and any flag names that differ from the setting's.
    """

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def run_with_flags(**arguments: Any) -> None:
            values = {name: arguments.pop(name, None) for name in flags}
            set_flags = {name: value for name, value in values.items() if value is not None}
            command(**arguments, **{parameter: set_flags})

        declared = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [each for each in declared if each.name != parameter]
        for name, (metavar, text, *flag_names) in flags.items():
            option = typer.Option(*flag_names or [f"--{name.replace('_', '-')}"], metavar=metavar, help=text)
            annotation = Annotated[str | None, option]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )
        run_with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
        return run_with_flags

    return decorate_command
