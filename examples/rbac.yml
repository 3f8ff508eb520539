---
# What the playbooks upgrade, heal and validate, and node_drain and rollout_slot need, and no more. The account cannot
# become root on a node. bootstrap and remove need rbac-bootstrap.yml too, and with that it can.
#
#   kubectl apply -f examples/rbac.yml
#
# docs/credentials.md says how to get a token for it: one that lasts, for AWX and schedules, or one for a single run.
#
# For an account that can create no pod at all, leave the probe's part out, and set k8s_gpu_stack_probe=false:
#
#   kubectl apply -f examples/rbac.yml --selector='gpunode.stack/part!=probe'
#
# The two admission policies need Kubernetes 1.30. An older cluster refuses them, and takes the rest.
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
  # Find a host's Node, count those that are down or sick, cordon, pause the device plugin, and lift the startup taint.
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
  # Compare what a DRA node offers with what it has.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpunode
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpunode }
subjects:
  - { kind: ServiceAccount, name: gpunode, namespace: kube-system }
---
# RBAC cannot limit `patch` to some fields. Taints and Kubernetes' own labels keep pods with secrets off a Node, and
# agents that run as root take orders from its annotations.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpunode-nodes
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes] }
  matchConditions:
    - name: our-account
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:gpunode'
  variables:
    - name: labels
      expression: "[object.metadata.?labels.orValue({}), oldObject.metadata.?labels.orValue({})]"
    - name: annotations
      expression: "[object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]"
  validations:
    - message: of a Node's spec and owners, this account may change only spec.unschedulable and its own taints
      expression: >-
        object.spec.?taints.orValue([]).filter(taint,
          taint.key != 'gpunode.stack/dra-paused' || taint.effect != 'NoSchedule') in [
            oldObject.spec.?taints.orValue([]).filter(taint, taint.key != 'gpunode.stack/dra-paused'),
            oldObject.spec.?taints.orValue([]).filter(taint,
              !(taint.key in ['gpunode.stack/dra-paused', 'startup-taint.cluster-autoscaler.kubernetes.io/gpunode']))
          ] &&
        object.spec.?podCIDRs == oldObject.spec.?podCIDRs &&
        object.spec.?providerID == oldObject.spec.?providerID &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers
    # Any other may be one of gpunode_pause_labels.
    - message: this account may not change a label under kubernetes.io or k8s.io
      expression: >-
        variables.labels.all(side, side.all(key,
          variables.labels[0][?key] == variables.labels[1][?key] || !key.matches('(^|[.])(kubernetes|k8s)[.]io/')))
    - message: this account may change only its own annotations, and those that keep autoscalers off a Node
      expression: >-
        variables.annotations.all(side, side.all(key,
          variables.annotations[0][?key] == variables.annotations[1][?key] || key.startsWith('gpunode.stack/') ||
          key in ['cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt']))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpunode-nodes
spec:
  policyName: gpunode-nodes
  validationActions: [Deny]
---
# In k8s_gpu_stack_namespace.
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
# Before 0.4.0 this Role let the account create privileged pods. `kubectl apply` deletes nothing, so it is emptied.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpunode-probe
  namespace: kube-system
rules: []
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
---
# Whoever may create pods in a namespace can use its Secrets and ServiceAccounts, so keep nothing else in this one.
apiVersion: v1
kind: Namespace
metadata:
  name: gpunode-probe
  labels:
    gpunode.stack/part: probe
    app.kubernetes.io/managed-by: kubectl # so gpunode.stack.remove leaves it, and the Role in it
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/enforce-version: latest
---
# `restricted` allows claims and CSI volumes, and those can lead to a node's own disk.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpunode-probe
  labels: { gpunode.stack/part: probe }
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: gpunode-probe }
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }
  validations:
    - message: a probe has no storage
      expression: >-
        object.spec.?volumes.orValue([]).all(volume,
          has(volume.emptyDir) || has(volume.projected) || has(volume.configMap) || has(volume.downwardAPI))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpunode-probe
  labels: { gpunode.stack/part: probe }
spec:
  policyName: gpunode-probe
  validationActions: [Deny]
---
# The probe talks to nobody. A cloud's metadata service would hand it the node's credentials.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpunode-probe
  namespace: gpunode-probe
  labels: { gpunode.stack/part: probe }
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpunode-probe
  namespace: gpunode-probe
  labels: { gpunode.stack/part: probe }
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpunode-probe
  namespace: gpunode-probe
  labels: { gpunode.stack/part: probe }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpunode-probe }
subjects:
  - { kind: ServiceAccount, name: gpunode, namespace: kube-system }
