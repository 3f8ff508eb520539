"""Stand-ins for the repositories of Ubuntu and Enterprise Linux, and NVIDIA's for them.

Names and dependencies follow the packaging that internals/packages.md cites. The kernels are empty, and the module is
an object file with a version and a licence: enough for real DKMS, depmod and modinfo.
"""

from pathlib import Path

from .. import downloads, packages, repositories
from ..cache import artefact
from . import enterprise, ubuntu


def tree() -> Path:
    """The directory to serve."""

    def build(out: Path) -> None:
        ubuntu.build(out)
        enterprise.build(out)

    recipe = (Path(__file__).parent, Path(packages.__file__), Path(repositories.__file__))
    return artefact("distributions", (*recipe, downloads.package_root().parent.name), build)
