---
# What gpunode.stack.upgrade, gpunode.stack.validate, node_drain and rollout_slot need, and no more.
# bootstrap and remove need rbac-bootstrap.yml too.
#
#   kubectl apply -f examples/rbac.yml
#   kubectl -n kube-system create token gpunode --duration=24h
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpunode
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpunode
rules:
  # Find a host's Node, count those that are down, cordon, and pause the device plugin.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Tell a DaemonSet's pod from an orphan.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  # Forecast how many pods a budget lets go at once.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # Tell a claim on a GPU from another.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpunode
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpunode }
subjects:
  - { kind: ServiceAccount, name: gpunode, namespace: kube-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpunode-rollout
  namespace: kube-system
rules:
  # Kubernetes cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpunode-rollout-default] # one for each gpunode_rollout_name
    verbs: [get, list, watch, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpunode-rollout
  namespace: kube-system
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpunode-rollout }
subjects:
  - { kind: ServiceAccount, name: gpunode, namespace: kube-system }
---
# Validation's probe pod. Whoever may create pods in a namespace can use its ServiceAccounts and Secrets, and in
# kube-system that is close to owning the cluster. To avoid it, move this Role, gpunode-rollout and their bindings to a
# namespace that holds nothing else, and set k8s_gpu_stack_namespace before the first bootstrap. The device plugin and
# the Lease are there too.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpunode-probe
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpunode-probe
  namespace: kube-system
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpunode-probe }
subjects:
  - { kind: ServiceAccount, name: gpunode, namespace: kube-system }
---
# Events about Nodes can only be in this namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpunode-events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpunode-events
  namespace: default
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpunode-events }
subjects:
  - { kind: ServiceAccount, name: gpunode, namespace: kube-system }
