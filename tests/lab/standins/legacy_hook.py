"""Stands in for the toolkit's legacy hook: opens GPU 0 to a container behind runc's back. Usage: legacy_hook.py PID"""

import ctypes
import os
import re
import stat
import struct
import sys
from pathlib import Path

BPF, DETACH, FD_BY_ID, QUERY, CGROUP_DEVICE = 321, 9, 13, 16, 6


def bpf(command: int, layout: str, *fields: int) -> int:
    attributes = ctypes.create_string_buffer(struct.pack(layout, *fields), 128)
    result: int = ctypes.CDLL(None, use_errno=True).syscall(BPF, command, attributes, len(attributes))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"bpf command {command}")
    return result


def detach_device_programs(cgroup: str) -> None:
    """The real hook swaps in a program that allows more. systemd knows of neither."""
    directory, ids = os.open(cgroup, os.O_RDONLY), (ctypes.c_uint32 * 64)()
    bpf(QUERY, "IIIIQI", directory, CGROUP_DEVICE, 0, 0, ctypes.addressof(ids), len(ids))
    for program in filter(None, ids):
        bpf(DETACH, "III", directory, bpf(FD_BY_ID, "I", program), CGROUP_DEVICE)


def main(pid: str) -> None:
    for name in ("nvidiactl", "nvidia0"):
        if not os.path.exists(path := f"/proc/{pid}/root/dev/{name}"):
            os.mknod(path, stat.S_IFCHR | 0o666, os.stat(f"/dev/{name}").st_rdev)
    cgroups = Path(f"/proc/{pid}/cgroup").read_text()
    if version_1 := re.search(r":devices:(.+)", cgroups):
        Path(f"/sys/fs/cgroup/devices{version_1[1]}/devices.allow").write_text("c 195:* rw")
    else:
        detach_device_programs(f"/sys/fs/cgroup{cgroups.strip().removeprefix('0::')}")


if __name__ == "__main__":
    main(sys.argv[1])
