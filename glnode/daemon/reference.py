"""Render the settings' docstrings as a commented config file and as docs/settings.md.

`python -m glnode.daemon.reference > docs/settings.md` rewrites the page.
"""

import itertools
import json
import textwrap
import typing
from collections.abc import Iterator
from typing import Any

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from glnode.common.settings import get_section_type, iter_fields, parse_duration
from glnode.daemon.points import format_duration
from glnode.daemon.settings import NodeSettings
from glnode.profiles import PROFILES

_CONFIG_HEAD = """\
# A glnode config. Each commented setting shows its default. `glnode check` validates this file.
# Flags override GLNODE_* variables, such as GLNODE_API_PORT, which override this file.
# It holds the cluster key: keep it private, and give every node of the fleet the same key.
"""

_PAGE_HEAD = """\
# Settings

<!-- Generated: python -m glnode.daemon.reference > docs/settings.md -->

A node reads its settings from four layers. Each overrides the one before.

| Layer | Example |
|---|---|
| The profile | `--profile paper` |
| A TOML file: `--config`, `GLNODE_CONFIG`, or else `./glnode.toml` | `port = 9000` under `[api]` |
| A variable: `GLNODE_` and the name in capitals, with `_` for `.` | `GLNODE_API_PORT=9000` |
| A flag | `--api-port 9000`, `--set api.port=9000` |

```sh
glnode init      # write glnode.toml, with every setting commented and a new cluster key
glnode check     # validate it, with the variables and the files that it names
glnode check --connect   # also run each Prometheus query
```

A duration is seconds, or text such as `90s`, `15m`, `1h30m` or `28d`. In a variable, a list has commas
between its items, `null` unsets, and an empty value is ignored. `GLNODE_PEER_PORT` and `GLNODE_SEED_PEER`
stand for `peers.port` and `peers.seeds`. A relative path starts at the working directory. Keep secrets in
the file or in variables, since other users of a machine can see flags.

A table is written as in TOML: `GLNODE_PROMETHEUS_HEADERS='{X-Scope-OrgID = "shop"}'`. One of several
`[[prometheus]]` tables is selected by its index from 0: `--set prometheus.1.backfill=7d`, or
`GLNODE_PROMETHEUS_1_PASSWORD`. SIGHUP reloads the cluster keys, the API tokens and the API's certificate;
any other change needs a restart.
"""


def _iter_sections() -> Iterator[tuple[str, str, list[tuple[str, FieldInfo]]]]:
    """Yield each section's name, summary and settings. The settings outside any section come first."""
    ordered = sorted(iter_fields(NodeSettings), key=lambda item: "." in item[0])
    for section, members in itertools.groupby(ordered, key=lambda item: item[0].rpartition(".")[0]):
        summary = ""
        if section in NodeSettings.model_fields:
            field = NodeSettings.model_fields[section]
            summary = field.description or get_section_type(field).__doc__ or ""
        yield (
            section,
            " ".join(summary.split()),
            [(path.rpartition(".")[2], field) for path, field in members],
        )


def _format_description(field: FieldInfo) -> str:
    text = " ".join((field.description or "").split())
    choices = (
        typing.get_args(field.annotation) if typing.get_origin(field.annotation) is typing.Literal else ()
    )
    if not all(f"`{choice}`" in text for choice in choices):
        text += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    return text


def _format_toml(value: Any, field: FieldInfo) -> str | None:
    if value is not None and BeforeValidator(parse_duration) in field.metadata and value % 1 == 0:
        value = format_duration(value)
    return None if value is None else json.dumps(to_jsonable_python(value))


def _format_default(field: FieldInfo) -> str | None:
    return _format_toml(field.get_default(call_default_factory=True), field)


def build_config_template(key: str) -> str:
    lines = [_CONFIG_HEAD]
    for section, summary, members in _iter_sections():
        if section:
            lines += ["", *_format_comment(summary), f"[{section}]", ""]
        for name, field in members:
            setting = f"# {name} = {_format_default(field) or ''}".rstrip()
            if (section, name) == ("peers", "keys"):
                setting = f'keys = ["{key}"]'
            lines += [*_format_comment(_format_description(field)), setting, ""]
    return "\n".join(lines)


def _format_comment(text: str) -> list[str]:
    return textwrap.wrap(text, 110, initial_indent="## ", subsequent_indent="## ")


def build_settings_page() -> str:
    lines = [_PAGE_HEAD]
    for section, summary, members in _iter_sections():
        paper = PROFILES["paper"].get(section, {})
        lines += [f"## `[{section}]`\n\n{summary}\n" if section else "## Top level\n"]
        lines += ["| Setting | Default | Meaning |", "|---|---|---|"]
        for name, field in members:
            default = _format_cell(_format_default(field))
            if name in paper:
                default += f"; paper: {_format_cell(_format_toml(paper[name], field))}"
            meaning = _format_description(field).replace("|", "\\|")
            lines.append(f"| `{name}` | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


def _format_cell(toml: str | None) -> str:
    return "unset" if toml is None else f"`{toml}`"


if __name__ == "__main__":
    print(build_settings_page(), end="")
