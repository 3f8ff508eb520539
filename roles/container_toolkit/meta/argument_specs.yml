---
argument_specs:
  main:
    short_description: Install the NVIDIA Container Toolkit and add its runtime to containerd or CRI-O
    description: Installs and holds the packages, configures the toolkit, and restarts the runtime only if the running one differs.
    options: &options
      container_toolkit_version:
        description: A series ("1.20", in quotes) or a release (1.20.0). Unset, an installed toolkit is kept,
          and a bare node gets the newest.
        type: raw
      container_toolkit_allow_escapes:
        description: Allow installing a release that has a known container escape. One that is installed does not need it.
        type: bool
        default: false
      container_toolkit_repository_url:
        description: 'URL of a mirror of NVIDIA''s repository: the directory that has gpgkey.'
        type: str
      container_toolkit_repository_key_url:
        description: URL of the repository's signing key, if it is not where NVIDIA keeps it.
        type: str
      container_toolkit_repository_key_fingerprint:
        description: Fingerprint of the signing key, if it is not NVIDIA's.
        type: str
      container_toolkit_repository_proxy:
        description: An HTTP proxy for this repository alone. It may have a password.
        type: str
        no_log: true
      container_toolkit_repository_directory:
        description: A directory of packages on the node, with an index, to use in place of the repository.
        type: str
      container_toolkit_lock_timeout:
        description: Seconds to wait for the package lock.
        type: int
        default: 300
      container_toolkit_mode:
        description: How the toolkit gives a container its GPUs. auto takes the most robust way that the node
          supports.
        type: str
        default: auto
        choices: [auto, jit-cdi, cdi, legacy, csv]
      container_toolkit_settings:
        description: Keys of the toolkit's config.toml, nested or dotted. Other keys are left alone.
        type: dict
        default: {}
      container_toolkit_cdi_spec:
        description: Keep a current CDI spec for the GPUs.
        type: bool
        default: true
      container_toolkit_runtime:
        description: Which runtime to configure. auto takes the one that the kubelet uses.
        type: str
        default: auto
        choices: [auto, containerd, crio]
      container_toolkit_runtime_enable_cdi:
        description: Have containerd inject CDI devices, which needs 1.7 or later. Unset leaves its setting alone.
        type: bool
      container_toolkit_runtime_name:
        description: The name of the runtime, and so of the RuntimeClass that GPU pods ask for.
        type: str
        default: nvidia
      container_toolkit_runtime_default:
        description: Make it the default runtime. Unset leaves the default alone.
        type: bool
      container_toolkit_runtime_config:
        description: Path of containerd's config, or of our drop-in for CRI-O. Defaults to where the running daemon looks.
        type: str
  arguments:
    short_description: Validate the variables, and change nothing
    description: For a playbook that plans all roles at once.
    options: *options
