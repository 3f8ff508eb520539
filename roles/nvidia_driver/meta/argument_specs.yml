---
argument_specs:
  main:
    short_description: Install, hold and load the NVIDIA driver
    description: Chooses a driver that suits every GPU, installs it as host packages, and sets up the fabric manager and MIG.
    options: &options
      nvidia_driver_managed:
        description: Set it to false for a driver that came with the image. That one is only loaded and validated.
        type: bool
        default: true
      nvidia_driver_version:
        description: A branch (580) or a release (580.95.05); quote one with a single dot. Unset, an installed
          driver is kept, and a bare node gets the newest of branch 580.
        type: raw
      nvidia_driver_cuda:
        description: The oldest CUDA release that the driver has to run in full, such as "12.8". A driver that runs it
          is kept.
        type: raw
      nvidia_driver_flavour:
        description: Which kernel modules. auto keeps the installed ones, and prefers open where every GPU takes
          them.
        type: str
        default: auto
        choices:
          - auto
          - open
          - proprietary
      nvidia_driver_source:
        description: Whose packages. auto stays with the installed ones, and otherwise takes NVIDIA's.
        type: str
        default: auto
        choices:
          - auto
          - nvidia
          - distribution
      nvidia_driver_build:
        description: How the module is made. auto stays with what is installed, and takes precompiled modules only
          under Secure Boot.
        type: str
        default: auto
        choices:
          - auto
          - dkms
          - precompiled
      nvidia_driver_signing_key:
        description: Path on the node of the private key that DKMS is to sign the module with.
        type: str
      nvidia_driver_signing_certificate:
        description: Path on the node of that key's certificate.
        type: str
      nvidia_driver_repository_url:
        description: 'URL of a mirror of NVIDIA''s repository: the directory that has InRelease or repodata.'
        type: str
      nvidia_driver_repository_key_url:
        description: URL of the repository's signing key, if it is not where NVIDIA keeps it.
        type: str
      nvidia_driver_repository_key_fingerprint:
        description: Fingerprint of the signing key, if it is not NVIDIA's.
        type: str
      nvidia_driver_repository_proxy:
        description: An HTTP proxy for this repository alone. It may have a password.
        type: str
        no_log: true
      nvidia_driver_repository_directory:
        description: A directory of packages on the node, with an index, to use in place of the repository.
        type: str
      nvidia_driver_lock_timeout:
        description: Seconds to wait for the package lock.
        type: int
        default: 300
      nvidia_driver_install_timeout:
        description: Seconds that downloading, installing and building may take.
        type: int
        default: 1800
      nvidia_driver_module_options:
        description: 'Options by kernel module, as in `{nvidia: {NVreg_RestrictProfilingToAdminUsers: 0}}`.'
        type: dict
        default: {}
      nvidia_driver_peermem:
        description: Load nvidia_peermem, for GPUDirect RDMA.
        type: bool
        default: false
      nvidia_driver_gpudirect:
        description: Which of rdma, storage and gdrcopy to set up on the node and give to GPU pods. One that is left out is
          taken away.
        type: list
        elements: str
        default: []
        choices:
          - rdma
          - storage
          - gdrcopy
      nvidia_driver_gpu_limits:
        description: Entries of `power_limit` in watts and `min_clock`, `max_clock` and `memory_clock` in MHz, each for some
          `gpus` or for all. A limit that is taken out goes back to its default.
        type: list
        elements: dict
        default: []
      nvidia_driver_fabric_manager:
        description: Where to install and run the fabric manager. auto means on nodes with NVSwitches; always is for
          images.
        type: str
        default: auto
        choices:
          - auto
          - always
          - never
      nvidia_driver_imex:
        description: IMEX, for NVLink between nodes. service runs its daemon and gives pods channel 0. compute_domains
          installs it with its unit masked, for NVIDIA's DRA driver. none undoes what these have set up.
        type: str
        default: none
        choices:
          - none
          - service
          - compute_domains
      nvidia_driver_imex_peers:
        description: The addresses of all nodes of the IMEX domain, in the same order on each. Empty keeps the node's list.
        type: list
        elements: str
        default: []
      nvidia_driver_mig_layout:
        description: Entries of `profiles`, each for some `gpus` or for all. Unset, MIG is left alone; `[]` turns our
          layout off.
        type: list
        elements: dict
      nvidia_driver_mig_repartition:
        description: Allow taking GPUs or MIG instances away from pods. Unset, that is allowed only before the node
          joins a cluster. Drain a node before you set it.
        type: bool
      nvidia_driver_replace_loaded:
        description: Allow changing or reloading a loaded driver. Unset, that is allowed only before the node joins a cluster.
          Drain a node before you set it.
        type: bool
      nvidia_driver_replace_runfile:
        description: Replace a driver from NVIDIA's .run installer, or what is left of one, with packages. On a node that has
          joined a cluster, upgrade does that.
        type: bool
        default: false
      nvidia_driver_reboot_ok:
        description: Reboot where only that makes the change. Only upgrade and heal reboot a node that has joined.
        type: bool
        default: false
  arguments:
    short_description: Validate the variables, and change nothing
    description: For a playbook that plans all roles at once.
    options: *options
