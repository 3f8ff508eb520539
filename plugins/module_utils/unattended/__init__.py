"""The `gpunode-unattended` command, up to where it hands over to the release in its private environment."""
