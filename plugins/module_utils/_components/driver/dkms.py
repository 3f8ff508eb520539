"""Have DKMS build the module, and sign it with a key that the kernel trusts. Say why when that fails."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ..._base.errors import GpuNodeError
from ..._base.files import HEADER, read_text, read_verbatim
from ..._base.plan import Step, write_file
from ..._gpu import state
from ..._gpu.signing_keys import SETTINGS, KeyPair, dkms_pair, rejection
from ..._gpu.state import Module
from ..._host import commands, secure_boot

TREE = Path("/var/lib/dkms")
# A verbose build logs each compiler command, and those hold -Wno-error.
_DECISIVE = re.compile(r"(?i)(^|\s)error[:!]|\*\*\* |: (command )?not found|No space left|\bKilled\b")
_FIXES = (
    (r"No space left", "Make room in /var and /tmp, and run again."),
    (r"\bKilled\b", "The compiler ran out of memory. Free some, and run again."),
    (
        r"(cc|clang|make)[\w.-]*: (command )?not found|unrecognized command.line option",
        "Install make, and the compiler that built the kernel, which /proc/version names. Then run again.",
    ),
    (r"kernel headers for kernel \S+ cannot be found", "Install that kernel's headers, and run again."),
)
_UNSUPPORTED = (
    "Choose a newer driver in nvidia_driver_version, the other nvidia_driver_flavour, or a kernel that this one "
    "supports."
)
SIGNING_OPTIONS: dict[str, Any] = {
    "signing_key": {"type": "str", "no_log": False},
    "signing_certificate": {"type": "str"},
}


class BuildError(GpuNodeError):
    """It quotes the build's log."""


def recipe(version: str) -> Path | None:
    """The one that DKMS knows comes first: another may be what an earlier install has left."""
    found = sorted(Path("/usr/src").glob(f"nvidia*-{version}/dkms.conf"))
    return max(found, key=lambda path: (TREE / module_name(path, version) / version).exists(), default=None)


def module_name(recipe: Path, version: str) -> str:
    return recipe.parent.name.removesuffix(f"-{version}")


def ensure_built(kernel: str, module: Module, timeout: float) -> None:
    """Package scripts pass over kernels and failures in silence, and take one flavour's build for the other's."""
    if state.on_disk(kernel) == module:
        return
    printed = "Found no sources of it in /usr/src."
    fix = f"Reinstall the package of the {module.flavour} modules."
    if sources := recipe(module.version):
        name = module_name(sources, module.version)
        target = ["-m", name, "-v", module.version, "-k", kernel]
        commands.run(["dkms", "remove", *target], timeout=timeout)  # fails if there is no earlier build to forget
        shutil.rmtree(TREE / name / module.version / kernel, ignore_errors=True)  # or only half of one
        printed = commands.run(["dkms", "install", "--force", *target], timeout=timeout).tail()
        fix = explain(TREE / name / module.version / "build/make.log", printed)
    found = state.on_disk(kernel)
    if found != module:
        raise BuildError(
            f"DKMS did not build driver {module} for kernel {kernel}, which has {found or 'none'}, so the GPUs cannot "
            f"work under it:\n{printed}\n{fix}"
        )


def ensure_kept(module: Module, releases: Sequence[str], timeout: float) -> None:
    """DKMS builds for a new kernel only what it knows."""
    for release in releases:
        ensure_built(release, module, timeout)
    if sources := recipe(module.version):
        name = module_name(sources, module.version)
        if not (TREE / name / module.version / "source").exists():
            commands.output(["dkms", "add", "-m", name, "-v", module.version], timeout=timeout)


@contextmanager
def explained(version: str, copy: Path | None = None) -> Iterator[None]:
    """Adds the errors of a build that failed meanwhile. A `copy` of its log outlives the package."""

    def logs() -> set[tuple[Path, int]]:  # DKMS moves the log of a build that succeeds
        return {(log, log.stat().st_mtime_ns) for log in TREE.glob(f"nvidia*/{version}/build/make.log")}

    earlier = logs()
    try:
        yield
    except GpuNodeError as error:
        for log, _ in logs() - earlier:
            lines = [str(error)] if isinstance(error, BuildError) else [str(error), explain(log)]
            if copy:
                lines.append(f"A copy of the log stays in {shutil.copyfile(log, copy)}.")
            raise BuildError("\n".join(lines)) from None
        raise


def explain(log: Path, printed: str = "") -> str:
    lines = decisive_lines(read_text(log))
    causes = "\n".join([*lines, printed])
    fix = next((text for sign, text in _FIXES if re.search(sign, causes)), _UNSUPPORTED)
    return "\n".join([f"From {log}:", *lines, fix]) if lines else fix


def decisive_lines(log: str) -> list[str]:
    """The first errors are the cause. A parallel build repeats them for each file, and then make adds its own."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    errors = dict.fromkeys(line[:300] for line in lines if _DECISIVE.search(line))
    return list(errors)[:6] or lines[-6:]


def signed(steps: Sequence[Step], params: Mapping[str, Any], releases: Sequence[str], *, builds: bool) -> list[Step]:
    """`builds`: the steps install a driver or build a module. Refuses if the kernel would reject the result."""
    own = _operators_pair(params)
    before = []
    if own:
        text = f"{HEADER}mok_signing_key={own.key}\nmok_certificate={own.certificate}\n"
        before = write_file(SETTINGS, read_verbatim(SETTINGS), text)
    if builds or before:
        require_trusted(params)
    after = []
    if own:  # a module that was built before the operator gave a key is built again
        serial = secure_boot.read_certificate(own.certificate).serial
        for release in releases:
            if builds or not _is_signed(release, serial):
                sign = partial(_ensure_signed, release, serial, params["timeout"])
                after.append(Step(f"have the module for kernel {release} signed with {own.certificate}", sign))
    return [*before, *steps, *after]


def require_trusted(params: Mapping[str, Any]) -> None:
    problem = rejection(_operators_pair(params) or dkms_pair()) if secure_boot.is_enabled() else ""
    if problem:
        raise GpuNodeError(
            f"The kernel loads only signed modules (Secure Boot), and would reject the driver. {problem} "
            "Or give a key that is enrolled as nvidia_driver_signing_key and nvidia_driver_signing_certificate, or "
            "take signed packages with nvidia_driver_build=precompiled where the distribution has them."
        )


def _operators_pair(params: Mapping[str, Any]) -> KeyPair | None:
    if not (params["signing_key"] or params["signing_certificate"]):
        return None
    for option in SIGNING_OPTIONS:
        # DKMS sources its settings in a shell, more than once over, so no quoting would hold.
        if not re.fullmatch(r"/[\w./+@:=,-]+", params[option] or ""):
            raise GpuNodeError(
                f"{option} is missing, or is no plain absolute path. Signing takes a private key and its certificate. "
                "Put both on the node, at paths without spaces or quotes, and give both paths."
            )
        if not Path(params[option]).is_file():
            raise GpuNodeError(
                f"{option} is {params[option]}, which is no file on the node. DKMS would make a new key and write it "
                "over both files. Copy the file there first."
            )
    return KeyPair(Path(params["signing_key"]), Path(params["signing_certificate"]))


def _is_signed(release: str, serial: int) -> bool:
    found = state.module_file(release)
    return found is not None and found.signer == serial


def _ensure_signed(release: str, serial: int, timeout: float) -> None:
    found = state.module_file(release)
    if found is None or found.signer == serial:
        return
    version = found.module.version
    printed = ""
    for tree in TREE.glob(f"nvidia*/{version}"):
        target = ["-m", tree.parent.name, "-v", version, "-k", release, "--force"]
        printed = commands.output(["dkms", "build", *target], timeout=timeout)
        commands.output(["dkms", "install", *target], timeout=timeout)
    if not _is_signed(release, serial):
        remarks = "\n".join(line for line in printed.splitlines() if re.search(r"(?i)sign|ssl|key", line))
        raise GpuNodeError(
            f"DKMS did not sign the module for kernel {release} with the given key, so Secure Boot would reject it.\n"
            f"{remarks}\nCheck that the key belongs to the certificate and has no pass phrase, and that DKMS is 3.0.4 "
            f"or later: older ones do not read {SETTINGS}."
        )
