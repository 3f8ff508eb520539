"""`gpunode-from-operator`: the inventory that equals a setup of NVIDIA's GPU Operator."""
