"""Upstream programs that Debian does not package. Whoever has a build names it in the environment."""

import os
from pathlib import Path

import pytest


def crio():
    """`pinns` lies beside it."""
    return _program("GPUNODE_TEST_CRIO", "crio")


def nvidia_ctk():
    return _program("GPUNODE_TEST_NVIDIA_CTK", "nvidia-ctk")


def device_plugin():
    return _program("GPUNODE_TEST_DEVICE_PLUGIN", "nvidia-device-plugin")


def mps_control():
    """Debian has it only in non-free, as nvidia-cuda-mps. Its daemon runs without a GPU."""
    return _program("GPUNODE_TEST_MPS_CONTROL", "nvidia-cuda-mps-control")


def _program(variable, name):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a real {name}")
    return Path(os.environ[variable]).resolve(strict=True)
