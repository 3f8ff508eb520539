"""What `gpunode-unattended` hands over to. The one argument is converge, force or bake."""

import sys

from ...module_utils._base.errors import GpuNodeError
from ...module_utils.unattended import hold, journal, stored
from . import converge

REBOOTING = 75  # no success, so that a unit which requires ours does not start


def main(action: str) -> int:
    try:
        settings = stored.read(stored.Settings)
        if action == "bake":
            converge.bake(settings)
            return 0
        return 0 if converge.run(settings, force=action == "force") else REBOOTING
    except (GpuNodeError, OSError) as error:
        journal.error(str(error))
        if hold.MARKER.exists():
            journal.say(f"The kubelet stays delayed. Remove the cause, then run `{journal.NAME} start`.")
        return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
