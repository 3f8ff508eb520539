"""What the kubelet says of its pods, and what the sampler makes of it."""

import re


def _field(number, *parts):
    content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return bytes([number << 3 | 2, len(content) & 0x7F | 0x80, len(content) >> 7]) + content


def pod(name, *devices, resource="nvidia.com/gpu", claimed=""):
    given = _field(2, _field(1, resource), *(_field(2, device) for device in devices))
    claim = _field(5, _field(4, _field(2, "gpu.nvidia.com"), _field(4, claimed))) if claimed else b""
    return _field(1, _field(1, name), _field(2, "ml"), _field(3, _field(1, "main"), given, claim))


def series(text, name, *labels):
    """Sorted: these labels of each series, and then its value."""
    found = re.findall(rf"(?m)^DCGM_FI_{name}{{(.*)}} (\S+)$", text)
    rows = ((dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', pairs)), float(value)) for pairs, value in found)
    return sorted((*(known.get(label, "") for label in labels), value) for known, value in rows)


def status(text):
    return re.search(r'gpunode_sampler_status{status="(\w+)"} 1', text)[1]
