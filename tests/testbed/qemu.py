"""Run a shell script on Debian's cloud kernel, which has netem, with busybox and the real tc."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

KERNEL = Path.home() / ".cache/glnode-ci/kernel"
MODULES = ("llc", "stp", "bridge", "veth", "sch_htb", "sch_netem", "cls_u32")


def run_on_netem_kernel(script: str, work: Path) -> str:
    """Return the output of `script`. The guest has no network device except those that the script creates."""
    tools = {name: shutil.which(name) for name in ("qemu-system-x86_64", "busybox", "cpio", "ip", "tc")}
    if not KERNEL.exists() or not all(tools.values()):
        pytest.skip("needs qemu, busybox, cpio, iproute2 and a kernel with netem: run .ci/install")

    root = work / "root"
    for directory in ("bin", "iproute2", "proc", "sys", "dev", "run"):
        (root / directory).mkdir(parents=True)
    shutil.copy(tools["busybox"], root / "bin")
    for name in ("ip", "tc"):
        shutil.copy(tools[name], root / "iproute2")
        for library in re.findall(r"/\S+", subprocess.check_output(["ldd", tools[name]], text=True)):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
    for module in MODULES:
        shutil.copy(next(KERNEL.rglob(f"{module}.ko")), root)

    # Busybox's shell prefers its own ip and tc to any on the PATH.
    (root / "script").write_text(
        f'set -e\nip() {{ /iproute2/ip "$@"; }}\ntc() {{ /iproute2/tc "$@"; }}\n{script}\necho finished\n'
    )
    (root / "init").write_text(
        "#!/bin/busybox sh\n/bin/busybox --install -s /bin\n"
        "mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev\n"
        f"for module in {' '.join(MODULES)}; do insmod /$module.ko; done\n"
        "sh /script\npoweroff -f\n"
    )
    (root / "init").chmod(0o755)
    subprocess.run("find . | cpio --quiet -o -H newc > ../initramfs", shell=True, cwd=root, check=True)

    # With -icount the guest's clock counts its instructions, so load on the host adds no delay.
    command = [
        *("qemu-system-x86_64", "-accel", "tcg", "-icount", "shift=0,sleep=off", "-nic", "none"),
        *("-m", "512", "-nographic", "-no-reboot", "-initrd", work / "initramfs"),
        *("-kernel", next(KERNEL.glob("boot/vmlinuz-*")), "-append", "console=ttyS0 quiet panic=-1"),
    ]
    output = subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=280)
    assert "finished" in output, output
    return output
