---
__nvidia_driver_replace_loaded: >-
  {{ not gpunode_node.joined if nvidia_driver_replace_loaded is none else nvidia_driver_replace_loaded | gpunode.stack._is_true }}
__nvidia_driver_mig_repartition: >-
  {{ not gpunode_node.joined if nvidia_driver_mig_repartition is none else nvidia_driver_mig_repartition | gpunode.stack._is_true }}
__nvidia_driver_repository:
  url: "{{ nvidia_driver_repository_url }}"
  key_url: "{{ nvidia_driver_repository_key_url }}"
  key_fingerprint: "{{ nvidia_driver_repository_key_fingerprint }}"
  proxy: "{{ nvidia_driver_repository_proxy }}"
  directory: "{{ nvidia_driver_repository_directory }}"
__nvidia_driver_packages:
  version: "{{ nvidia_driver_version }}"
  cuda: "{{ nvidia_driver_cuda }}"
  flavour: "{{ nvidia_driver_flavour }}"
  source: "{{ nvidia_driver_source }}"
  build: "{{ nvidia_driver_build }}"
  fabric_manager: "{{ nvidia_driver_fabric_manager }}"
  imex: "{{ nvidia_driver_imex in ['service', 'compute_domains'] }}"
  signing_key: "{{ nvidia_driver_signing_key }}"
  signing_certificate: "{{ nvidia_driver_signing_certificate }}"
  replace_runfile: "{{ nvidia_driver_replace_runfile | gpunode.stack._is_true }}"
  repository: "{{ __nvidia_driver_repository }}"
  timeout: "{{ nvidia_driver_install_timeout }}"
  lock_timeout: "{{ nvidia_driver_lock_timeout }}"
__nvidia_driver_request: "{{ dict(__nvidia_driver_packages, managed=__nvidia_driver_managed) }}"
__nvidia_driver_managed: "{{ nvidia_driver_managed | gpunode.stack._is_true }}"
__nvidia_driver_has_fabric: >-
  {{ nvidia_driver_fabric_manager == 'always'
     or (nvidia_driver_fabric_manager == 'auto' and gpunode_node.needs_fabric_manager and __nvidia_driver_managed) }}
__nvidia_driver_mig:
  layout: "{{ nvidia_driver_mig_layout }}"
  state: "{{ 'present' if nvidia_driver_mig_layout else 'absent' }}"
  repartition: "{{ __nvidia_driver_mig_repartition }}"
  live: "{{ not __gpunode_image_build }}"

# By component. Null leaves one alone.
__nvidia_driver_wanted:
  driver_repository: >-
    {{ dict(__nvidia_driver_repository, lock_timeout=nvidia_driver_lock_timeout) if __nvidia_driver_managed else none }}
  driver: >-
    {{ dict(__nvidia_driver_packages, allow_downgrade=gpunode_allow_downgrade | gpunode.stack._is_true,
            replace_loaded=__nvidia_driver_replace_loaded) if __nvidia_driver_managed else none }}
  modules:
    load: "{{ not __gpunode_image_build }}"
    replace_loaded: "{{ __nvidia_driver_replace_loaded }}"
    options: "{{ nvidia_driver_module_options }}"
    peermem: "{{ nvidia_driver_peermem }}"
    managed: "{{ __nvidia_driver_managed }}"
  persistence: "{{ {'start': not __gpunode_image_build} if __nvidia_driver_managed else none }}"
  fabric: "{{ {'start': not __gpunode_image_build} if __nvidia_driver_has_fabric else none }}"
  imex:
    mode: "{{ nvidia_driver_imex }}"
    peers: "{{ nvidia_driver_imex_peers }}"
    start: "{{ not __gpunode_image_build }}"
  hardware:
    gpu_count: "{{ gpunode_gpu_count }}"
    ignored_gpus: "{{ gpunode_ignored_gpus }}"
    persistenced: "{{ __nvidia_driver_managed }}"
    live: "{{ not __gpunode_image_build }}"
  mig: "{{ none if nvidia_driver_mig_layout is none else __nvidia_driver_mig }}"
  gpu_limits:
    limits: "{{ nvidia_driver_gpu_limits or [] }}"
    live: "{{ not __gpunode_image_build }}"
  gpudirect:
    features: "{{ nvidia_driver_gpudirect or [] }}"
    peermem: "{{ nvidia_driver_peermem }}"
    live: "{{ not __gpunode_image_build }}"
    timeout: "{{ nvidia_driver_install_timeout }}"
    lock_timeout: "{{ nvidia_driver_lock_timeout }}"
