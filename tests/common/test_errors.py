import shlex
import sys

import pytest

from glnode.common.errors import InputError, require_extra


def test_installed_modules_pass():
    assert require_extra("sweep", "json", "numpy") is None


def test_missing_extra_names_a_command_that_needs_no_glnode_from_an_index():
    with pytest.raises(InputError, match=r"needs absent_module, from the extra glnode\[sweep\]") as raised:
        require_extra("sweep", "json", "absent_module")
    command = shlex.split(str(raised.value).splitlines()[-1])
    assert sys.executable in command
    assert command[-1].startswith("dask[distributed]")


def test_extra_absent_from_the_metadata_is_installed_from_the_checkout():
    with pytest.raises(InputError, match=r"pip install '\.\[unknown\]'"):
        require_extra("unknown", "absent_module")
