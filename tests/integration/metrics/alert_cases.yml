rule_files: [../../../examples/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a sound node
    interval: 1m
    input_series:
      - { series: 'gpunode_healthy{instance="a"}', values: 1x90 }
      - { series: 'gpunode_gate_passed{instance="a"}', values: 1x90 }
      - { series: 'gpunode_maintenance{instance="a"}', values: 0x90 }
      - { series: 'gpunode_hardware_fault{instance="a"}', values: 0x90 }
      - { series: 'gpunode_upgrade_half_done{instance="a"}', values: 0x90 }
      - { series: 'gpunode_gpu_health{instance="a", status="warn"}', values: 0x90 }
      - { series: 'gpunode_sampler_status{instance="a", status="failing"}', values: 0x90 }
      - { series: 'gpunode_sampler_status{instance="a", status="sampling"}', values: 1x90 }
      - { series: 'gpunode_last_check_timestamp_seconds{instance="a"}', values: 0+60x90 }
      - { series: 'gpunode_last_sample_timestamp_seconds{instance="a"}', values: 0+60x90 }
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples: []
  - name: broken software
    interval: 1m
    input_series:
      - { series: 'gpunode_healthy{instance="a"}', values: 0x90 }
      - { series: 'gpunode_gate_passed{instance="a"}', values: 0x90 }
      - { series: 'gpunode_maintenance{instance="a"}', values: 0x90 }
      - { series: 'gpunode_gpu_health{instance="b", status="warn"}', values: 1x90 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="GPUNodeUnfit", instance="a"}', value: 1 }
          - { labels: '{alertname="GPUNodeHeldAtBoot", instance="a"}', value: 1 }
          - { labels: '{alertname="GPUDegraded", instance="b"}', value: 1 }
  - name: a watch and samplers that have stopped
    interval: 1m
    input_series:
      - { series: 'gpunode_last_check_timestamp_seconds{instance="a"}', values: 0x90 }
      - { series: 'gpunode_last_sample_timestamp_seconds{instance="b"}', values: 0x90 }
      - { series: 'gpunode_sampler_status{instance="c", status="failing"}', values: 1x90 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 45m
        exp_samples:
          - { labels: '{alertname="GPUChecksStale", instance="a"}', value: 1 }
          - { labels: '{alertname="GPUMetricsMissing", instance="b"}', value: 1 }
          - { labels: '{alertname="GPUMetricsMissing", instance="c"}', value: 1 }
  - name: one fault alerts once, and three alert for the fleet
    interval: 1m
    input_series:
      - { series: 'gpunode_healthy{instance="a"}', values: 0x90 }
      - { series: 'gpunode_hardware_fault{instance="a"}', values: 1x90 }
      - { series: 'gpunode_hardware_fault{instance="b"}', values: 0x20 1x20 }
      - { series: 'gpunode_hardware_fault{instance="c"}', values: 0x20 1x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="GPUHardwareFault", instance="a"}', value: 1 }
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="GPUHardwareFault", instance="a"}', value: 1 }
          - { labels: '{alertname="GPUHardwareFault", instance="b"}', value: 1 }
          - { labels: '{alertname="GPUHardwareFault", instance="c"}', value: 1 }
          - { labels: '{alertname="GPUFaultsAcrossTheFleet"}', value: 1 }
  - name: an upgrade is quiet until it is stuck, or is left half done
    interval: 1m
    input_series:
      - { series: 'gpunode_healthy{instance="a"}', values: 0x90 }
      - { series: 'gpunode_gate_passed{instance="a"}', values: 0x90 }
      - { series: 'gpunode_last_check_timestamp_seconds{instance="a"}', values: 0x90 }
      - { series: 'gpunode_maintenance{instance="a"}', values: 1x90 }
      - { series: 'gpunode_upgrade_half_done{instance="a"}', values: 1x90 }
      - { series: 'gpunode_maintenance{instance="b"}', values: 1x50 0x40 }
      - { series: 'gpunode_upgrade_half_done{instance="b"}', values: 1x90 }
    promql_expr_test:
      - expr: *firing
        eval_time: 50m
        exp_samples: []
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="GPUMaintenanceStuck", instance="a"}', value: 1 }
          - { labels: '{alertname="GPUUpgradeHalfDone", instance="b"}', value: 1 }
