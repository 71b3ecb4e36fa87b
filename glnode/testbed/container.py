"""The entry point of a Compose node: shape its links as root, drop privileges, and run the daemon."""

import hashlib
import os
import pwd
import secrets
import signal
import socket
import sys
import threading
import time
import traceback
from typing import NoReturn

from glnode.common.errors import InputError
from glnode.daemon.peering.settings import generate_key
from glnode.testbed.netem import Shaper
from glnode.testbed.plan import ReplayPlan
from glnode.testbed.shared import CONTAINER_DIRECTORY, SharedDirectory

USER = "glnode"
_POLL_INTERVAL_S = 0.25


def run_container(plan: ReplayPlan, name: str) -> None:
    if not CONTAINER_DIRECTORY.is_dir() or name not in plan.names:
        raise InputError("This command is for the containers that `glnode testbed compose` describes.")
    shared = SharedDirectory(CONTAINER_DIRECTORY)
    shaper = Shaper(plan.get_link_shapes(name))
    shaping = choose_shaping(plan.overrides.get("peers", {}).get("shaping"), shaper)
    watcher_pid = (os.fork() or _watch_addresses(shaper, shared)) if shaping == "netem" else None

    user = pwd.getpwnam(USER)
    if os.getuid() == 0:
        os.setgroups([])
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
    os.environ["HOME"] = user.pw_dir

    # Published before the daemon's imports, so that peers have their filters by its first packet.
    shared.publish_address(name, socket.gethostbyname(socket.gethostname()))
    if watcher_pid:
        threading.Thread(target=_exit_with_child, args=(watcher_pid,), daemon=True).start()
    from glnode.testbed.node import run_testbed_node

    fingerprint = _compute_fingerprint(plan)
    placement = {
        "state_dir": f"{user.pw_dir}/{fingerprint}",
        "api": {
            "host": "0.0.0.0",
            "open_reads": True,
            "write_token": shared.get_or_create("write.token", secrets.token_hex),
        },
        "peers": {"keys": [shared.get_or_create("cluster.key", generate_key)], "shaping": shaping},
        "clock": {"started": shared.get_or_create(f"started.{fingerprint}", time.time)},
    }
    run_testbed_node(plan.build_settings(name, placement), plan.get_panel(name), shared)


def choose_shaping(requested: str | None, shaper: Shaper) -> str:
    """Install netem if it is `requested`, or if nothing is and the kernel has it. Return the mode in use."""
    if requested not in (None, "netem"):
        return str(requested)
    try:
        shaper.install()
    except InputError as error:
        if requested:
            raise InputError(
                f"peers.shaping is netem, but netem cannot be set up here ({error}). "
                "Load the host's sch_netem module, or leave the setting out to emulate the links."
            ) from None
        print(f"netem cannot be set up here ({error}), so the transport emulates the links.", file=sys.stderr)
        return "emulated"
    return "netem"


def _watch_addresses(shaper: Shaper, shared: SharedDirectory) -> NoReturn:
    """Update the tc filters as peers' addresses change. Only this process retains NET_ADMIN."""
    try:
        while True:
            shaper.set_routes(shared.read_addresses())
            time.sleep(_POLL_INTERVAL_S)
    finally:
        traceback.print_exc()
        os._exit(1)


def _exit_with_child(watcher_pid: int) -> None:
    os.waitpid(watcher_pid, 0)
    print("The process that updates the tc filters has exited, so this node stops.", file=sys.stderr)
    os.kill(os.getpid(), signal.SIGTERM)


def _compute_fingerprint(plan: ReplayPlan) -> str:
    """Hash the data and settings. Volumes outlive a Compose file, so each hash has its own state."""
    overrides = {section: value for section, value in plan.overrides.items() if section != "peers"}
    digest = hashlib.sha256(repr(overrides).encode())
    for panel in plan.sites.panels.values():
        digest.update(repr((panel.names, panel.start_s, panel.step_s)).encode() + panel.values.tobytes())
    return digest.hexdigest()[:12]
