# For Prometheus's rule_files. With the Prometheus Operator, `groups` is the spec of a PrometheusRule.
groups:
  - name: gpunode-health
    rules:
      - alert: GPUNodeUnfit
        expr: gpunode_healthy == 0 unless gpunode_maintenance == 1 unless gpunode_hardware_fault == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} fails a check. `gpunode check` gives the cause and the fix."
      - alert: GPUNodeHeldAtBoot
        expr: gpunode_gate_passed == 0 unless gpunode_maintenance == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The boot gate has found {{ $labels.instance }} unfit. See `journalctl -t gpunode`."
      - alert: GPUDegraded
        expr: gpunode_gpu_health{status="warn"} == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} has a warning. See `gpunode check`."
      - alert: GPUChecksStale
        expr: time() - gpunode_last_check_timestamp_seconds > 1800 unless gpunode_maintenance == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has not been checked for 30 minutes. See `systemctl status gpunode-watch.timer`."
      - alert: GPUMetricsMissing
        expr: gpunode_sampler_status{status="failing"} == 1 or time() - gpunode_last_sample_timestamp_seconds > 120
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The GPUs of {{ $labels.instance }} are not sampled. See `journalctl -u gpunode-metrics`."
  - name: gpunode-containment
    rules:
      - alert: GPUHardwareFault
        expr: gpunode_hardware_fault == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has a definite fault of the hardware. Run gpunode.stack.heal."
      - alert: GPUFaultsAcrossTheFleet
        expr: sum(gpunode_hardware_fault) >= 3 and avg(gpunode_hardware_fault) > 0.1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} nodes have a fault, and each cordons itself. Look for a common cause."
  - name: gpunode-rollouts
    rules:
      - alert: GPUMaintenanceStuck
        expr: gpunode_maintenance == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "An upgrade or healing has had {{ $labels.instance }} for an hour. See whether its run is alive."
      - alert: GPUUpgradeHalfDone
        expr: gpunode_upgrade_half_done == 1 unless gpunode_maintenance == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The upgrade of {{ $labels.instance }} was interrupted. Run gpunode.stack.upgrade again."
