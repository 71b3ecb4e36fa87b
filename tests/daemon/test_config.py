"""Where settings come from, and their reference."""

import re
from pathlib import Path

import pytest

from glnode.common.errors import InputError
from glnode.common.settings import iter_fields
from glnode.daemon import reference
from glnode.daemon.config import format_variable_name, load_settings
from glnode.daemon.peering.settings import generate_key
from glnode.daemon.settings import NodeSettings


def test_flags_override_variables_which_override_the_file(tmp_path):
    file = tmp_path / "glnode.toml"
    file.write_text('step = "1h"\nname = "file"\n[api]\nport = 1\n')
    environment = {"GLNODE_API_PORT": "2", "GLNODE_NAME": "variable"}
    settings = load_settings(file, {"name": "flag"}, environment=environment)
    assert (settings.step, settings.api.port, settings.name) == (3600, 2, "flag")


def test_variables_give_lists_and_leave_text_as_it_is():
    environment = {
        "GLNODE_SEED_PEER": "[::1]:9, b:2",
        "GLNODE_OVERLAY_FIXED": '["x", "y"]',
        "GLNODE_API__WRITE_TOKEN": "1e5",
        "GLNODE_PEERS_MDNS": "false",
        "GLNODE_POSITION": "-8.6,41.1",
    }
    settings = load_settings(None, environment=environment)
    assert (settings.peers.seeds, tuple(settings.overlay.fixed)) == (("[::1]:9", "b:2"), ("x", "y"))
    assert settings.api.write_token.get_secret_value() == "1e5"
    assert (settings.peers.mdns, settings.position) == (False, (-8.6, 41.1))


def test_a_misspelt_variable_is_pointed_out_and_those_of_kubernetes_are_not(capsys):
    load_settings(
        None, environment={"GLNODE_STATEDIR": "x", "GLNODE_PORT": "tcp://x", "GLNODE_SERVICE_HOST": "x"}
    )
    warning = "warning: GLNODE_STATEDIR is not a setting; did you mean GLNODE_STATE_DIR?\n"
    assert capsys.readouterr().err == warning


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ({"api": {"host": "0.0.0.0"}}, "needs a token"),
        ({"api": {"read_token": "hush", "write_token": "hush"}}, "make them differ"),
        ({"api": {"write_token": "hush hush"}}, "api.write_token: a token is one word"),
        ({"api": {"tls_cert": "a.pem"}}, "api.tls_key"),
        ({"step": "0s"}, "step"),
        ({"api": {"read_token_file": "missing"}}, "read_token_file: cannot read missing"),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_is_repeated(layer, cause):
    with pytest.raises(InputError, match=cause) as raised:
        load_settings(None, layer, environment={})
    assert "hush" not in str(raised.value)


def test_every_setting_has_a_description_and_a_variable_of_its_own():
    assert [path for path, field in iter_fields(NodeSettings) if not field.description] == []
    assert len({format_variable_name(path) for path, _ in iter_fields(NodeSettings)}) == len(
        list(iter_fields(NodeSettings))
    )


def test_the_config_template_with_every_line_uncommented_is_the_defaults(tmp_path):
    key, file = generate_key(), tmp_path / "glnode.toml"
    file.write_text(re.sub(r"(?m)^# (\w+ = .+)$", r"\1", reference.build_config_template(key)))
    assert "\nport = 8470\n" in file.read_text()
    assert load_settings(file, environment={}) == load_settings(
        None, {"peers": {"keys": [key]}}, environment={}
    )


def test_the_settings_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "settings.md"
    assert page.read_text() == reference.build_settings_page(), (
        "python -m glnode.daemon.reference > docs/settings.md"
    )


def test_variables_that_kubernetes_injects_for_a_service_are_ignored(capsys):
    environment = {}
    for service in ("GLNODE_API", "GLNODE_PEERS", "GLNODE_PEER"):
        environment |= {f"{service}_PORT": "tcp://10.0.0.9:80", f"{service}_PORT_80_TCP_PORT": "80"}
        environment |= {f"{service}_SERVICE_HOST": "10.0.0.9", f"{service}_SERVICE_PORT": "80"}
    assert load_settings(None, environment=environment) == load_settings(None, environment={})
    assert capsys.readouterr().err == ""


def test_null_in_a_variable_unsets_a_value_of_the_file(tmp_path):
    file = tmp_path / "glnode.toml"
    file.write_text('name = "a"\nposition = [1, 2]\n[api]\nread_token = "b"')
    environment = dict.fromkeys(["GLNODE_NAME", "GLNODE_POSITION", "GLNODE_API_READ_TOKEN"], "null")
    assert load_settings(file, environment=environment) == load_settings(None, environment={})


def test_one_of_several_sources_is_selected_by_its_index(tmp_path):
    file = tmp_path / "glnode.toml"
    table = '[[prometheus]]\nurl = "http://localhost"\ncounter = "x"\nlabel = "job"\n'
    file.write_text(table)
    [source] = load_settings(file, environment={"GLNODE_PROMETHEUS_BACKFILL": "1m"}).prometheus
    assert (source.counter, source.backfill) == ("x", 60)

    file.write_text(table * 2)
    environment = {"GLNODE_PROMETHEUS_1_BEARER_TOKEN": "1e5", "GLNODE_PROMETHEUS_1_HEADERS": '{X-A = "b"}'}
    first, second = load_settings(file, environment=environment).prometheus
    assert (first.bearer_token, second.bearer_token.get_secret_value()) == (None, "1e5")
    assert second.headers["X-A"].get_secret_value() == "b"
    with pytest.raises(InputError, match=r"2 \[\[prometheus\]\] tables; .* prometheus\.0\.bearer_token"):
        load_settings(file, environment={"GLNODE_PROMETHEUS_BEARER_TOKEN": "hush"})
    with pytest.raises(
        InputError, match=r"^prometheus\.1\.lable: no such setting; did you mean prometheus\.label"
    ):
        load_settings(file, {"prometheus": {"1": {"lable": "a"}}}, environment={})
