"""Loads the callable that a `module:callable` or `file.py:callable` setting names.

References come from local configuration only, never from a peer or the API.
"""

import ast
import importlib
import importlib.util
import re
import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from glnode.common.errors import InputError, require_extra

_DOTTED_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_REFERENCE = re.compile(rf"(?:.+\.py|{_DOTTED_NAME}):{_DOTTED_NAME}")


def is_plugin(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def validate_reference(text: str) -> str:
    if not is_plugin(text):
        raise ValueError("a plug-in is written module:callable or file.py:callable")
    return text


PluginReference = Annotated[str, AfterValidator(validate_reference)]


def load_plugin(reference: str, setting: str) -> Callable[..., Any]:
    """Import and return the callable. `setting` is the name that error messages give."""
    try:
        module_name, attribute = _resolve_reference(reference)
        plugin: Any = reduce(getattr, attribute.split("."), importlib.import_module(module_name))
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            require_extra("torch", "torch")
        raise InputError(f"{setting}: cannot load {reference}: {type(error).__name__}: {error}") from error
    if not callable(plugin):
        raise InputError(f"{setting}: {reference} is a {type(plugin).__name__}, expected a callable")
    return plugin


def find_plugin_root(reference: str) -> tuple[Path, str]:
    """Return the import path entry that contains the plug-in, and its `module:callable` under that entry."""
    try:
        module_name, attribute = _resolve_reference(reference)
        spec = importlib.util.find_spec(module_name)
    except (ImportError, OSError) as error:
        raise InputError(f"cannot find the plug-in {reference}: {error}") from None
    if spec is None or spec.origin is None:
        raise InputError(f"cannot find the plug-in {reference}: no module named {module_name!r}")
    depth = module_name.count(".") + (spec.submodule_search_locations is not None)
    return Path(spec.origin).absolute().parents[depth], f"{module_name}:{attribute}"


def find_plugin_sources(reference: str) -> list[Path]:
    """Return the plug-in's file, and the files under its root that it imports, directly or not."""
    root, relative_reference = find_plugin_root(reference)
    pending, sources = [relative_reference.partition(":")[0]], set()
    while pending:
        name = pending.pop()
        path = root.joinpath(*name.split("."))
        for file in (path.with_name(f"{path.name}.py"), path / "__init__.py"):
            if file not in sources and file.is_file():
                sources.add(file)
                pending += _list_imports(file, ".".join(file.relative_to(root).parent.parts))
        pending += filter(None, [name.rpartition(".")[0]])
    return sorted(sources)


def _list_imports(file: Path, package: str) -> list[str]:
    names = []
    try:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{module}.{alias.name}" for alias in node.names]
    except (SyntaxError, ImportError) as error:
        raise InputError(f"cannot read the plug-in file {file}: {error}") from None
    return names


def _resolve_reference(reference: str) -> tuple[str, str]:
    """Make the module importable, and return its name and the callable's."""
    location, _, attribute = reference.rpartition(":")
    file = Path(location).expanduser().absolute() if location.endswith(".py") else None
    # The directory is searched last, so that no file in it can shadow a library.
    if (directory := str(file.parent if file else Path.cwd())) not in sys.path:
        sys.path.append(directory)
    if file is None:
        return location, attribute
    if not file.is_file():
        raise FileNotFoundError(f"there is no file {file}")
    spec = importlib.util.find_spec(file.stem)
    if spec is None or spec.origin is None or Path(spec.origin).resolve() != file.resolve():
        raise ImportError(f"the module name {file.stem!r} does not import {file}; rename the file")
    return file.stem, attribute
