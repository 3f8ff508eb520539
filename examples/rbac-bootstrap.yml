---
# What gpunode.stack.bootstrap and gpunode.stack.remove need on top of rbac.yml. Whoever may write a DaemonSet can run
# anything on every node, so leave this out for an account that only validates and upgrades.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpunode-bootstrap
rules:
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get, create, patch, delete]
  # Notice a pool's DaemonSet in another namespace.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
  # Move no Node to DRA in a cluster that lacks NVIDIA's chart.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    resourceNames: [gpu.nvidia.com]
    verbs: [get]
  # The probe's namespace, for a cluster that lacks it.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [gpunode-probe]
    verbs: [get, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpunode-bootstrap
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpunode-bootstrap }
subjects:
  - { kind: ServiceAccount, name: gpunode, namespace: kube-system }
---
# In k8s_gpu_stack_namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpunode-device-plugin
  namespace: kube-system
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [create, patch, delete]
  # Try the plugin's pod in a dry run.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpunode-device-plugin
  namespace: kube-system
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpunode-device-plugin }
subjects:
  - { kind: ServiceAccount, name: gpunode, namespace: kube-system }
