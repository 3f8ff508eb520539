---
galaxy_info:
  author: The gpunode.stack contributors
  description: Look at a node, and keep the settings that the roles share
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [bookworm, trixie]
    - name: Ubuntu
      versions: [jammy, noble]
    - name: EL
      versions: ["8", "9", "10"]
    - name: Amazon Linux
      versions: ["2023"]
