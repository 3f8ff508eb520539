"""`make demo`: from a bare VM to a GPU workload, across a driver upgrade and a reboot."""

import subprocess
import sys

from tests.lab import Lab, LabError
from tests.lab.host import sigterm_as_exit
from tests.support.ansible_runs import environment
from tests.support.pods import start_gpu_pod
from tests.support.upgrades import NEW, OLD, served_by, start_tutorial_deployment


def announce(text: str) -> None:
    print(f"\n==> {text}", flush=True)


def play(lab: Lab, name: str, *arguments: str) -> None:
    announce(" ".join(["ansible-playbook -i inventory", f"gpunode.stack.{name}", *arguments]))
    env = environment(ANSIBLE_DISPLAY_SKIPPED_HOSTS="false", ANSIBLE_CALLBACK_RESULT_FORMAT="yaml")
    argv = ["ansible-playbook", "-i", str(lab.inventory), f"gpunode.stack.{name}", *arguments]
    subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, check=True)


def show_serving(lab: Lab, driver: str) -> None:
    seen = served_by(lab)
    print(f"The Deployment's pod sees: {seen}", flush=True)
    if not seen.endswith(driver):
        raise LabError(f"The pod should have driver {driver}.")


def show(lab: Lab) -> None:
    announce("Starting a cluster and a bare VM with two simulated GPUs (the first run also builds its image)")
    lab.up()
    play(lab, "bootstrap")

    announce("Running `nvidia-smi -L` in a pod that has only `limits: {nvidia.com/gpu: 1}`")
    start_gpu_pod(lab, "demo", "nvidia-smi -L", runtime_class=None)
    print(lab.kubectl("logs", "demo"), end="")
    lab.kubectl("delete", "pod", "demo")

    announce("Starting a Deployment that uses a GPU and has memory at /dev/shm")
    start_tutorial_deployment(lab)
    show_serving(lab, OLD)
    play(lab, "upgrade", "-e", f"nvidia_driver_version={NEW}")
    show_serving(lab, NEW)

    announce("Rebooting the node")
    lab.reboot()
    show_serving(lab, NEW)
    play(lab, "validate")


def main() -> None:
    lab = Lab("demo")
    lab.down()  # of a demo that was killed outright
    with sigterm_as_exit():
        try:
            show(lab)
        finally:
            announce("Cleaning up")
            lab.down()


if __name__ == "__main__":
    try:
        main()
    except (LabError, subprocess.CalledProcessError) as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
