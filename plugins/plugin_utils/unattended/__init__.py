"""The release's half of `gpunode-unattended`. It runs on the node, which is its own controller."""
