---
nvidia_driver_version: 580
# The builder has no GPU to choose by. Volta and older need proprietary, and NVSwitch systems need always.
nvidia_driver_flavour: open
nvidia_driver_fabric_manager: auto
nvidia_driver_reboot_ok: true
k8s_gpu_stack_device_plugin: static
