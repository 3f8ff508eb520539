"""Look up and pull images through the CRI, which applies the runtime's mirrors as it does for the kubelet."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._base.errors import GpuNodeError
from .._formats import grpc

_SERVICE = "/runtime.v1.ImageService"
_PULL_TIMEOUT = 900


@dataclass(frozen=True)
class Image:
    names: tuple[str, ...]  # its id, tags and digests
    pinned: bool  # the kubelet never collects it


@dataclass(frozen=True)
class Login:
    username: str
    password: str = field(repr=False)


def find(socket_path: str, reference: str) -> Image | None:
    reply = grpc.call(socket_path, f"{_SERVICE}/ImageStatus", _field(1, _field(1, reference.encode())), timeout=30)
    image = dict(grpc.fields(reply)).get(1)
    if not isinstance(image, bytes) or not image:
        return None
    fields = grpc.fields(image)  # id (1), repo_tags (2), repo_digests (3), pinned (8)
    names = tuple(value.decode() for number, value in fields if number <= 3 and isinstance(value, bytes))
    return Image(names, bool(dict(fields).get(8)))


def pull(socket_path: str, reference: str, login: Login | None) -> None:
    request = _field(1, _field(1, reference.encode()))
    if login:
        request += _field(2, _field(1, login.username.encode()) + _field(2, login.password.encode()))
    try:
        grpc.call(socket_path, f"{_SERVICE}/PullImage", request, timeout=_PULL_TIMEOUT)
    except GpuNodeError as error:
        raise GpuNodeError(
            f"The node could not pull {reference}: {error} A static pod can use no pull secret, and has to start "
            "without a registry. Check the name and the node's way to the registry. If that wants a login, set "
            "k8s_gpu_stack_device_plugin_registry_username and k8s_gpu_stack_device_plugin_registry_password."
        ) from None


def _field(number: int, value: bytes) -> bytes:
    head, size = [number << 3 | 2], len(value)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + value
