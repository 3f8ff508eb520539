"""The command line."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from ...module_utils._base.errors import GpuNodeError
from . import inventory, sources, translation


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="gpunode-from-operator",
        description="Print the inventory that equals a GPU Operator setup, and name each setting that has no equal.",
    )
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="Helm values, of which later ones win, or what kubectl prints of the ClusterPolicy, ConfigMaps and Nodes",
    )
    try:
        result = translation.translate(sources.read(parser.parse_args(arguments).files))
    except GpuNodeError as error:
        print(error, file=sys.stderr)
        return 1
    print(inventory.as_text(result), end="")
    if result.lost:
        print(f"Settings with no equal: {len(result.lost)}. The inventory's first lines name them.", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
