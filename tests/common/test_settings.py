import pytest

from glnode.common.errors import InputError
from glnode.common.settings import Section, build_settings, parse_duration, parse_overrides, read_toml
from glnode.protocol.settings import ProtocolSettings


class Root(Section):
    name: str = ""
    protocol: ProtocolSettings = ProtocolSettings()


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), (1e-05, 1e-05), ("15m", 900), ("1H 30min", 5400)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-5", "soon", "5x", "nan"])
def test_what_is_not_a_duration(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


def test_later_layers_win_key_by_key():
    flags = parse_overrides(["protocol.merge=median", "protocol.tolerance=null", "name=7"])
    settings = build_settings(Root, {"protocol": {"merge": "average", "patience": 9}}, flags)
    assert settings == Root(name="7", protocol=ProtocolSettings(merge="median", patience=9, tolerance=None))


def test_errors_name_the_key_and_suggest_the_right_one():
    with pytest.raises(InputError) as caught:
        build_settings(Root, parse_overrides(["protocol.subsampel=1", "protocol.subsample=2"]))
    assert "protocol.subsample: Input should be less than or equal to 1" in str(caught.value)
    assert "did you mean protocol.subsample?" in str(caught.value)
    with pytest.raises(InputError, match=r"section\.key=value"):
        parse_overrides(["protocol.merge"])


def test_broken_toml_is_located(tmp_path):
    (tmp_path / "a.toml").write_text("a = 1\nb = \n")
    with pytest.raises(InputError, match="line 2"):
        read_toml(tmp_path / "a.toml")
