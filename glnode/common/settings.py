"""Declare settings, merge their layers, and report invalid values."""

import difflib
import re
import tomllib
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from glnode.common.errors import InputError

Layer = Mapping[str, Any]

# The tags of a section that is either one table or an array of tables.
TABLE_TAG, ARRAY_TAG = "[table]", "[[array]]"

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*(ms|min|[smhdw])\s*"


class Section(BaseModel):
    """A frozen group of settings. A field's docstring feeds `glnode init` and the docs."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


S = TypeVar("S", bound=BaseModel)


def get_table_tag(value: Any) -> str:
    return ARRAY_TAG if isinstance(value, list | tuple) else TABLE_TAG


def parse_duration(value: str | float) -> float:
    """Return the seconds in `90`, `15m` or `1h30m`."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?(e[+-]?\d+)?", text):
        return float(text)
    if not re.fullmatch(f"({_DURATION_PART})+", text):
        raise ValueError(f"{value!r} is not a duration; write it like 90s, 15m, 1h or 28d")
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in re.findall(_DURATION_PART, text))


Seconds = Annotated[float, BeforeValidator(parse_duration)]
WholeSeconds = Annotated[int, BeforeValidator(parse_duration)]


def parse_value(text: str) -> Any:
    """Parse a TOML value (`3`, `true`, `["a"]`) or `null`. Return any other `text` unchanged."""
    if text == "null":
        return None
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def expand_dotted_keys(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Return `{"a.b": 1}` as `{"a": {"b": 1}}`."""
    layers = []
    for path, value in dotted.items():
        for key in reversed(path.split(".")):
            value = {key.strip(): value}
        layers.append(value)
    return merge_layers(*layers)


def parse_overrides(assignments: Iterable[str] | None) -> dict[str, Any]:
    """Return the layer that repeated `--set section.key=value` flags describe."""
    dotted = {}
    for assignment in assignments or ():
        path, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: expected section.key=value")
        dotted[path] = parse_value(text.strip())
    return expand_dotted_keys(dotted)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}") from None


def merge_layers(*layers: Layer) -> dict[str, Any]:
    """Merge nested layers; a later one wins. A table changes an array of tables by index: `key.0.name`."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            current = merged.get(key)
            if isinstance(value, Mapping) and isinstance(current, Mapping):
                value = merge_layers(current, value)
            elif isinstance(value, Mapping) and _is_table_array(current):
                value = _merge_into_array(key, merged[key], value)
            merged[key] = value
    return merged


def _is_table_array(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, Mapping) for item in value)


def _merge_into_array(key: str, tables: list[Layer], changes: Layer) -> list[Layer]:
    indexed = {str(index): table for index, table in enumerate(tables)}
    for name, value in changes.items():
        if name in indexed and isinstance(value, Mapping):
            indexed[name] = merge_layers(indexed[name], value)
        elif len(tables) == 1:
            indexed["0"] = merge_layers(indexed["0"], {name: value})
        else:
            # Applying it to every table could send one server's password to another.
            raise InputError(
                f"{key}.{name}: there are {len(tables)} [[{key}]] tables; select one by its index from 0, "
                f"as in {key}.0.{'NAME' if name.isdigit() else name}"
            )
    return list(indexed.values())


def build_settings(model: type[S], *layers: Layer) -> S:
    """Validate layered settings. The error names each invalid key, but never its value."""
    try:
        return model.model_validate(merge_layers(*layers))
    except ValidationError as error:
        lines = []
        for detail in error.errors():
            path = ".".join(str(part) for part in detail["loc"] if part not in (TABLE_TAG, ARRAY_TAG))
            cause = detail["msg"].removeprefix("Value error, ")
            if detail["type"] == "extra_forbidden":
                matches = difflib.get_close_matches(path, list(dict(iter_fields(model))), n=1)
                cause = "no such setting" + (f"; did you mean {matches[0]}?" if matches else "")
            lines.append(f"{path or 'settings'}: {cause}")
        raise InputError("\n".join(lines)) from None


def get_section_type(field: FieldInfo) -> type[BaseModel] | None:
    """Return the model of `field` if it is a section, including one that may be an array of tables."""
    annotation = field.annotation
    for member in typing.get_args(annotation):
        if any(getattr(item, "tag", None) == TABLE_TAG for item in getattr(member, "__metadata__", ())):
            annotation = typing.get_args(member)[0]
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None


def iter_fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield every setting with the dotted name that `--set` takes."""
    for name, field in model.model_fields.items():
        if section := get_section_type(field):
            yield from iter_fields(section, f"{prefix}{name}.")
        else:
            yield prefix + name, field
