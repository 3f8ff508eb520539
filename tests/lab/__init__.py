"""A GPU node and its cluster, without a GPU. See internals/lab.md."""

from .containers import BUSYBOX_IMAGE, PLUGIN_IMAGE
from .host import LabError
from .lab import Lab
from .repositories import Repositories, serve_repositories

__all__ = ["BUSYBOX_IMAGE", "PLUGIN_IMAGE", "Lab", "LabError", "Repositories", "serve_repositories"]
