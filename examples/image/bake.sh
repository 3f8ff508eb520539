#!/bin/sh
# Puts the GPU stack into an image. Run it as root in the image builder's machine or chroot, which needs no GPU.
# Usage: bake.sh BUNDLE VARIABLES
set -eu

install -D -m 600 "$2" /etc/gpunode/variables.yml
python3 "$1" bake

# Without cloud-init to start the unit, enable it in the image:
# /usr/local/sbin/gpunode-unattended install
