"""Change the VM's simulated hardware, and see what its boot units did."""

from tests.lab.packages import DRIVER

# A sample of the metrics has the driver open for a moment.
UNLOAD = "rmmod nvidia_uvm && { rmmod nvidia || { sleep 5; rmmod nvidia; }; }"
_NO_JOBS = (
    'udevadm settle && timeout 120 sh -c "while systemctl list-jobs --no-legend | grep -q service; do sleep 1; done"'
)


def settle(node):
    node.sh(_NO_JOBS)


def fit(node, options):
    """From the next boot or `reload_driver` on."""
    node.write("/etc/modprobe.d/hardware.conf", f"options simgpu {options}\n")


def reload_driver(node):
    """By hand, with the bus made anew. The device plugin has to be gone."""
    node.sh(
        f"systemctl stop nvidia-fabricmanager; systemctl stop nvidia-persistenced && {UNLOAD} && rmmod simgpu && "
        "modprobe simgpu && modprobe nvidia_uvm && systemctl start nvidia-persistenced"
    )
    settle(node)


def install_fabric_manager(node, version="580.95.05"):
    node.sh(
        f"cd /tmp && apt-get update && apt-get download nvidia-fabricmanager={version}-1 && "
        f"dpkg --install --force-all nvidia-fabricmanager_{version}*.deb"
    )


def cuda_status(node):
    return int(node.sh("""python3 -Sc 'import ctypes; print(ctypes.CDLL("libcuda.so.1").cuInit(0))'"""))


def mig_devices(listing):
    return sorted(line.split()[1] for line in listing.splitlines() if line.startswith("  MIG"))


def unit_property(node, unit, name):
    return node.sh(f"systemctl show --value --property={name} {unit}")


def ended_before(node, first, *later):
    """Whether a unit succeeded in this boot, and before any of the others began."""
    ended = int(unit_property(node, first, "ExecMainExitTimestampMonotonic"))
    began = [int(unit_property(node, unit, "InactiveExitTimestampMonotonic")) for unit in later]
    return unit_property(node, first, "Result") == "success" and 0 < ended <= min(began)


def load_drm(node):
    for path in (DRIVER / "drm").iterdir():
        node.write(f"/var/tmp/drm/{path.name}", path.read_text())
    node.sh(
        "cd /lib/modules/$(uname -r) && make -C build M=/var/tmp/drm modules && "
        "cp /var/tmp/drm/nvidia-drm.ko updates/ && depmod && modprobe nvidia_drm"
    )
