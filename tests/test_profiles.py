"""Profiles are starting values that any layer may change."""

import subprocess
import sys

import pytest

from glnode.common.errors import InputError
from glnode.profiles import Settings, resolve_settings


def test_a_later_layer_names_the_profile_and_earlier_values_still_beat_it():
    settings = resolve_settings(Settings, {"learning": {"epochs": 3, "batch_size": 8}}, {"profile": "paper"})
    assert (settings.learning.model, settings.protocol.quantise) == ("lstm", False)
    assert (settings.learning.epochs, settings.learning.batch_size) == (3, 8)


def test_no_layer_gives_the_default_profile():
    assert resolve_settings(Settings) == Settings()


@pytest.mark.parametrize("profile", ["papr", ["paper"]])
def test_an_unknown_profile_is_refused_with_the_choices(profile):
    with pytest.raises(InputError, match=r"profile: .*'default' or 'paper'"):
        resolve_settings(Settings, {"profile": profile})


def test_settings_can_be_checked_without_importing_torch():
    code = "import sys, glnode.profiles, glnode.learning.monitor; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
