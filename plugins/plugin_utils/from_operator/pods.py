"""What each of the Operator's parts says about its own pod."""

from .settings import Settings

_POD = (
    *("repository", "image", "version", "imagePullPolicy", "imagePullSecrets", "resources", "hostNetwork", "hostPID"),
    *("labels", "annotations", "priorityClassName", "podSecurityContext", "tolerations"),
    *("startupProbe", "livenessProbe", "readinessProbe"),
)


def spare(part: Settings) -> None:
    if [name for name in _POD if part.take(name) is not None]:
        part.result.needless.append(f"the pod of {part.prefix.rstrip('.: ')}")


def is_off(part: Settings, *, by_default: bool = False) -> bool:
    """Nothing else of a part that is off has any effect."""
    enabled = part.switch("enabled")
    off = by_default if enabled is None else not enabled
    if off:
        part.spare_all()
    return off
