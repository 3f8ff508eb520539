---
# meta/argument_specs.yml describes each one.
nvidia_driver_managed: true
nvidia_driver_version: ""
nvidia_driver_cuda: ""
nvidia_driver_flavour: auto
nvidia_driver_source: auto
nvidia_driver_build: auto
nvidia_driver_signing_key: ""
nvidia_driver_signing_certificate: ""
nvidia_driver_repository_url: ""
nvidia_driver_repository_key_url: ""
nvidia_driver_repository_key_fingerprint: ""
nvidia_driver_repository_proxy: ""
nvidia_driver_repository_directory: ""
nvidia_driver_lock_timeout: 300
nvidia_driver_install_timeout: 1800
nvidia_driver_module_options: {}
nvidia_driver_peermem: false
nvidia_driver_gpudirect: []
nvidia_driver_gpu_limits: []
nvidia_driver_fabric_manager: auto
nvidia_driver_mig_layout: null
nvidia_driver_mig_repartition: null
nvidia_driver_replace_loaded: null
nvidia_driver_replace_runfile: false
nvidia_driver_reboot_ok: false
