---
# Apply this once to a cluster whose nodes all converge by themselves. GPU pods set `runtimeClassName: nvidia`.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: nvidia
handler: nvidia
