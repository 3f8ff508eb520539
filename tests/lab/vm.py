"""One sealed QEMU guest, and the ways in: SSH and the monitor."""

import contextlib
import json
import os
import shlex
import socket
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from .cache import artefact
from .daemon import Daemon
from .host import Argument, LabError, run, succeeds, wait_for
from .ports import port

USER = "lab"
GUEST_ADDRESS = "10.0.2.15"
HOST_ADDRESS = "10.0.2.100"  # where a guest finds the lab's servers
BOOT_TIMEOUT = 240

_QEMU = ("qemu-system-x86_64", "-nodefaults", "-display", "none")
_KVM = ("-accel", "kvm", "-cpu", "host")
_TCG = ("-accel", "tcg,thread=multi", "-cpu", "Nehalem")


def accelerator(kernel: Path) -> tuple[str, ...]:
    """KVM if a kernel really boots under it: in a nested VM, /dev/kvm can exist and hang the guest."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return _TCG

    def probe(out: Path) -> None:
        # With no root file system the kernel panics, which ends QEMU.
        boot = ("-no-reboot", "-kernel", kernel, "-append", "console=ttyS0 panic=-1", "-serial", f"file:{out}/log")
        if succeeds(lambda: run(*_QEMU, *_KVM, "-m", "512", *boot, timeout=8)) and b"VFS" in (out / "log").read_bytes():
            (out / "works").touch()

    host_boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return _KVM if (artefact("kvm-probe", [host_boot], probe) / "works").exists() else _TCG


class VM:
    """A guest whose disk, key and logs lie in `directory`, under its name."""

    def __init__(self, directory: Path, name: str) -> None:
        self.name = name
        self.directory = directory
        self.disk = directory / f"{name}.qcow2"
        self.key = directory / "id_ed25519"
        self.serial_log = directory / f"{name}-serial.log"
        self.qemu = Daemon(directory, f"{name}-qemu")
        self._command = directory / f"{name}-qemu.json"

    def create(self, base: Path, *options: Argument, inward: list[int], outward: Mapping[int, int]) -> None:
        """Define the machine, on an overlay of the raw disk `base`.

        The loopback ports in `inward` lead to the same ports of the guest. `outward` maps ports of HOST_ADDRESS to
        loopback ports, and is all that the guest can reach.
        """
        run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", base, self.disk)
        network = [
            "user,id=net,restrict=on,ipv6=off",
            f"hostfwd=tcp:127.0.0.1:{self.ssh_port}-:22",
            *(f"hostfwd=tcp:127.0.0.1:{number}-:{number}" for number in inward),
            *(f"guestfwd=tcp:{HOST_ADDRESS}:{seen}-cmd:nc -N 127.0.0.1 {real}" for seen, real in outward.items()),
        ]
        command = [
            *_QEMU,
            *("-smp", "2", "-m", "2048", "-uuid", str(uuid.uuid4())),
            *("-drive", f"file={self.disk.name},if=virtio,cache=unsafe"),
            *("-netdev", ",".join(network), "-device", "virtio-net-pci,netdev=net,romfile="),
            *("-device", "virtio-rng-pci"),
            *("-chardev", f"file,id=serial,path={self.serial_log.name},append=on", "-serial", "chardev:serial"),
            *("-qmp", f"unix:{self.name}.qmp,server=on,wait=off"),
            *map(str, options),
        ]
        self._command.write_text(json.dumps(command))

    @property
    def base(self) -> Path:
        return Path(
            json.loads(run("qemu-img", "info", "--force-share", "--output=json", self.disk))["backing-filename"]
        )

    def copy_disk_to(self, target: Path) -> None:
        """As a power cut would leave it, and without its snapshots."""
        with self.paused():
            run("qemu-img", "convert", "--force-share", "-O", "qcow2", "-F", "raw", "-B", self.base, self.disk, target)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.monitor("stop")
        try:
            yield
        finally:
            self.monitor("cont")

    def start(self, snapshot: str | None = None) -> None:
        self.qemu.start(*json.loads(self._command.read_text()), *(["-loadvm", snapshot] if snapshot else []))

    def kill(self) -> None:
        if self.qemu.pid:
            self.close_ssh()
        self.qemu.kill()

    def monitor(self, command: str) -> None:
        """Run a monitor command that says nothing unless it fails."""
        # A socket's path may have 107 bytes only, so reach it through a descriptor of its directory.
        directory = os.open(self.directory, os.O_PATH)
        requests = [
            {"execute": "qmp_capabilities"},
            {"execute": "human-monitor-command", "arguments": {"command-line": command}},
        ]
        try:
            with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as lines:
                connection.settimeout(120)
                connection.connect(f"/proc/self/fd/{directory}/{self.name}.qmp")
                for request in requests:
                    connection.sendall(json.dumps(request).encode())
                    reply = next(reply for reply in map(json.loads, lines) if reply.keys() & {"return", "error"})
                    if complaint := reply.get("error") or reply["return"]:
                        raise LabError(f"QEMU refused `{command}`: {complaint}")
        except (OSError, StopIteration) as error:
            raise LabError(f"QEMU did not answer `{command}`: {error}. See {self.qemu.log}.") from error
        finally:
            os.close(directory)

    @property
    def ssh_port(self) -> int:
        return port(self.directory, f"{self.name}-ssh")

    @property
    def ssh_options(self) -> list[str]:
        # Not under self.directory, for the same limit on a socket's path.
        sockets = Path(tempfile.gettempdir(), f"gpunode-lab-{os.getuid()}")
        sockets.mkdir(mode=0o700, exist_ok=True)
        settings = {
            "ControlMaster": "auto",
            "ControlPath": sockets / str(self.ssh_port),
            "ControlPersist": "10m",
            "IdentitiesOnly": "yes",
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": "/dev/null",
            "LogLevel": "ERROR",
            "ServerAliveInterval": 5,
            "ServerAliveCountMax": 6,
        }
        return ["-F", "/dev/null", *(f"-o{key}={value}" for key, value in settings.items())]

    def ssh_command(self, *options: str) -> list[str]:
        login = ["-i", str(self.key), "-p", str(self.ssh_port), "-oBatchMode=yes", "-oConnectTimeout=8"]
        return ["ssh", *self.ssh_options, *login, *options, f"{USER}@127.0.0.1"]

    def ssh(self, command: str, *, stdin: str | None = None, timeout: float = 600) -> str:
        """Run a shell command as root."""
        return run(*self.ssh_command(), f"sudo sh -c {shlex.quote(command)}", stdin=stdin, timeout=timeout)

    def upload(self, source: Path, target: str) -> None:
        ssh = shlex.join([*self.ssh_command(), f"cat >{shlex.quote(target)}"])
        run("sh", "-c", f'exec {ssh} <"$0"', source)

    def close_ssh(self) -> None:
        """End the shared connection, which does not notice that the guest was replaced."""
        succeeds(lambda: run(*self.ssh_command("-O", "exit")))

    def boot_id(self) -> str:
        return run(*self.ssh_command(), "cat /proc/sys/kernel/random/boot_id", timeout=30)

    def wait_for_ssh(self) -> None:
        self.qemu.wait_for(f"SSH on {self.name}", self.boot_id, timeout=BOOT_TIMEOUT, log=self.serial_log)

    def power_off(self) -> None:
        succeeds(lambda: self.ssh("systemctl poweroff", timeout=30))  # The connection may drop first.
        self.close_ssh()
        wait_for(f"{self.name} to power off", lambda: not self.qemu.pid, timeout=BOOT_TIMEOUT, log=self.serial_log)

    def reboot(self) -> None:
        """With a new QEMU: after a reset in place, the boot loader can stall for a minute under emulation."""
        self.power_off()
        self.start()
        self.wait_for_ssh()

    def reset(self) -> None:
        """A power cut: the guest loses what it has not written yet."""
        self.monitor("stop")  # has QEMU write out its own tables of the disk
        self.kill()
        self.start()
        self.wait_for_ssh()

    def set_clock(self) -> None:
        self.ssh(f"date --set @{time.time():.3f}")
