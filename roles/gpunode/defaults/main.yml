---
# meta/argument_specs.yml describes each one.
gpunode_hosts: all
gpunode_kubeconfig: ""
gpunode_context: ""
gpunode_gpu_count: null
gpunode_image_build: false
gpunode_restart_batch: 25%
gpunode_pipelining: true
gpunode_foreign_variables: []
gpunode_repair: false
gpunode_report_dir: ""
gpunode_report_filter: ""
