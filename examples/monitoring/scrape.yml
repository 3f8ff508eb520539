# For prometheus.yml. The nodes need k8s_gpu_stack_metrics_listen: ":19400", and Prometheus the right to list Nodes.
# With the Prometheus Operator, the job goes into additionalScrapeConfigs.
scrape_configs:
  - job_name: gpunode
    scrape_interval: 30s
    honor_labels: true  # so that no label of the target renames `pod` to `exported_pod`
    kubernetes_sd_configs:
      - role: node
        selectors:
          - role: node
            label: nvidia.com/gpu.product
    relabel_configs:
      - source_labels: [__address__]
        regex: (.+):\d+
        replacement: ${1}:19400
        target_label: __address__
