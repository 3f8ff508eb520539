---
# When each check fails and warns, for docs/checks.md. Links are relative to that page.
gpu.present:
  fails: >-
    the PCI bus has fewer GPUs than at bootstrap
driver.loaded:
  fails: >-
    nouveau or nova has a GPU, or `nvidia` or `nvidia_uvm` is not loaded; says why if the kernel rejects it
driver.versions:
  fails: >-
    a library is missing, or differs from the loaded module
  warns: >-
    the module on disk differs
driver.libraries:
  warns: >-
    a [video or graphics library](../internals/packages.md#video-and-graphics) is missing, has another version than
    the module, or is not in the CDI spec that pods get
driver.xid:
  fails: >-
    a GPU has had a [fatal Xid](../internals/validation.md#xids) in this boot, had fallen off the bus when the driver
    loaded, or the driver asks for its recovery
  warns: >-
    it has had an Xid of unknown weight, or the recovery is `Drain P2P`
driver.responds:
  fails: >-
    `nvidia-smi` fails, hangs for 60 s, leaves a GPU out, or says that one is lost
driver.fabric:
  fails: >-
    there are [NVSwitches](../internals/driver.md#nvswitch-systems), and the fabric manager is missing, down or of
    another version, or a GPU has not joined the fabric
  warns: >-
    a GPU waits for a fabric that is managed from elsewhere
driver.mig:
  fails: >-
    [MIG](sharing.md#mig) is on with no instances, differs from the declared layout, or waits for a reset to match it
  warns: >-
    any other mode change is pending
driver.devices:
  fails: >-
    a control device is missing or outdated
  warns: >-
    a `/dev/char` link is missing
driver.cuda:
  fails: >-
    `cuInit` fails, crashes or hangs for 60 s, or CUDA leaves a GPU out
  warns: >-
    the GPUs are too busy to tell
gpu.compute:
  fails: >-
    an idle GPU gives a wrong result or a hardware error for [a CUDA
    kernel](../internals/validation.md#proof-by-computing)
  warns: >-
    the kernel gives no result that tells
gpu.dcgm:
  fails: >-
    [`dcgmi diag`](../internals/validation.md#dcgm), if asked for, finds a definite fault
  warns: >-
    it finds anything else, or cannot run
driver.cdi:
  fails: >-
    our CDI spec is missing or stale; or pods depend on a spec that is stale or has a rival
  warns: >-
    any other spec is stale, or has a rival
driver.next_boot:
  fails: >-
    the kernel that boots next has no module, one of another version, or one that Secure Boot rejects
driver.imex:
  fails: >-
    [IMEX](imex.md) is set up, and its daemon or channel is missing; or the daemon runs although it is left to
    ComputeDomains
  warns: >-
    a peer is not connected, or the daemon is still starting
driver.mps:
  fails: >-
    [MPS](sharing.md#mps) is set up, and its daemon does not answer or gives other shares
driver.persistence:
  warns: >-
    nvidia-persistenced is not running, or runs with persistence off
driver.gpudirect:
  fails: >-
    a module of [GPUDirect](gpudirect.md) that was asked for is not loaded, or lacks its device file
  warns: >-
    RDMA has no device, or neither DMA-BUF nor `nvidia_peermem`
toolkit.escapes:
  warns: >-
    the installed container toolkit has a known container escape
runtime.live:
  fails: >-
    the running containerd or CRI-O lacks the handler, or its program is gone
runtime.cgroups:
  fails: >-
    nothing else uses the runtime's cgroup driver
  warns: >-
    the kubelet and the default runtime differ
plugin.registered:
  fails: >-
    the kubelet has too few healthy GPUs and MIG devices from a device plugin (replicas count once), a whole GPU that
    is in MIG mode, or a MIG device that is gone; [the DRA plugin](dra.md) is missing, or runs beside a device plugin
runtime.access:
  fails: >-
    the toolkit ignores the plugin's list of devices, CDI is needed and off, or the plugin's CDI spec is gone
  warns: >-
    the node is open: a pod can take GPUs that it did not ask for
cluster.access:
  fails: >-
    a check was refused for want of a [permission](credentials.md#permissions)
cluster.ready:
  fails: >-
    the Node is not Ready, or has not reported since this boot
cluster.allocatable:
  fails: >-
    the scheduler is offered less of a resource than the kubelet has; under DRA, the ResourceSlices do not match the
    machine
  warns: >-
    it is offered more
cluster.probe:
  fails: >-
    a pod that asks for a GPU or a MIG device cannot run `nvidia-smi -L`, sees more than one, or [cannot use
    CUDA](../internals/validation.md#the-probe)
  warns: >-
    its kernel gives no result that tells, or runs into a memory limit
cluster.taint:
  warns: >-
    the node is fit, and its [startup taint](labels.md#keep-pods-off-a-new-node-until-it-is-fit) could not be lifted.
    Only a Node with that taint has this finding.
pods.devices:
  fails: >-
    a running container has lost its GPUs
pods.reload:
  warns: >-
    a running container would lose them when systemd reloads
pods.admission:
  warns: >-
    GPU pods have died of `UnexpectedAdmissionError`
gpu.memory:
  fails: >-
    `reset`: an uncorrectable ECC error since the last reset; a remap, repair or retirement is pending. `replace`: a
    remap has failed, the SRAM threshold is exceeded, memory is unrepairable, or 63 pages are retired
  warns: >-
    over 20,000,000 DRAM or 10,000 SRAM errors were corrected; over 15 pages are retired for double-bit errors
gpu.nvswitch:
  fails: >-
    `reboot`: a fatal SXid in this boot
  warns: >-
    any other SXid
gpu.fabric:
  fails: >-
    `reboot`: the fabric's summary or a route is unhealthy
  warns: >-
    it is degraded, recovering or misconfigured
gpu.slowdown:
  warns: >-
    a hardware slowdown or power brake is active, or was for half the time; no margin of temperature is left
gpu.pcie:
  warns: >-
    a link is narrower or slower than it was, or than that of another GPU of the model; replays grow by more than 31 a
    minute at Gen5 x16, or in proportion
gpu.nvlink:
  fails: >-
    `reset`: an SXM GPU has fewer links up than its siblings, or lacks one on a board with NVSwitches
  warns: >-
    that is so within 10 minutes of a boot; link errors grow, or CRC errors by 100 a second
gpu.inforom:
  warns: >-
    `replace`: an InfoROM is corrupt
gpu.licence:
  fails: >-
    a vGPU is restricted for want of a licence
  warns: >-
    it has none, and is not yet restricted
gpu.infiniband:
  warns: >-
    a port that was up is down or slower, goes down 3 times between looks, or has no subnet manager
gpu.limits:
  warns: >-
    a GPU lacks its [declared power limit or clocks](gpu-limits.md)
gpu.withheld:
  warns: >-
    a pod has, or can get, a GPU that is [kept from Kubernetes](withholding-gpus.md)
gpu.peermem:
  warns: >-
    `nvidia_peermem` is listed for the boot, and is not loaded
