---
# For kops up to 1.35, and for any kops with containerd 1.x. Otherwise take instance-group.yml.
# Put in your cluster's name, its subnet, and the bundle's URL and checksum. See docs/unattended.md.
# Leave kops's own containerd.nvidiaGPU off: it would install a second driver.
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: gpu
  labels:
    kops.k8s.io/cluster: cluster.example.com
spec:
  role: Node
  # EKS runs g4dn, g5 and g5g with the GSP firmware off. For those settings, see docs/driver.md#module-options.
  machineType: g5.xlarge
  minSize: 1
  maxSize: 4
  rootVolumeSize: 128
  subnets: [us-east-1a]

  # nodeup writes containerd's config at every boot, so the handler has to come from here.
  containerd:
    configAdditions:
      plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia.runtime_type: io.containerd.runc.v2
      plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia.options.BinaryName: /usr/bin/nvidia-container-runtime
      plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia.options.SystemdCgroup: "true"

  additionalUserData:
    - name: gpunode.yml
      type: text/cloud-config
      content: |
        #cloud-config
        write_files:
          - path: /etc/gpunode/variables.yml
            permissions: "0600"
            content: |
              nvidia_driver_version: 580
              nvidia_driver_reboot_ok: true
              # A node has no credentials with which to deploy a DaemonSet.
              k8s_gpu_stack_device_plugin: static

    # cloud-init runs scripts by name. This one has to come before nodeup.sh, to hold the kubelet that nodeup starts.
    - name: gpunode.sh
      type: text/x-shellscript
      content: |
        #!/bin/sh
        set -eu
        url=https://files.example.com/gpunode-stack.pyz
        sha256=BUNDLE_SHA256
        bundle=$(mktemp)
        curl --fail --silent --show-error --location --retry 8 --retry-connrefused --max-time 300 --output "$bundle" "$url"
        echo "$sha256  $bundle" | sha256sum --check
        python3 "$bundle" install --after kops-configuration.service
        rm "$bundle"

  # It returns at once, so nodeup never waits for the unit that waits for nodeup.
  hooks:
    - name: kops-hook-gpunode.service
      manifest: |
        Type=oneshot
        RemainAfterExit=yes
        ExecStart=/usr/local/sbin/gpunode-unattended start
