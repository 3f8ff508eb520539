# NEVER without startup-taint-policy.yml: alone, this lets every kubelet change every Node. Delete this one first.
#
# NodeRestriction lets no kubelet change a taint, so a fit node acts as the user gpunode:startup-taint to lift ours.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpunode-act-as-lifter
rules:
  - apiGroups: [""]
    resources: [users]
    resourceNames: ["gpunode:startup-taint"]
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpunode-act-as-lifter
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpunode-act-as-lifter }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpunode-startup-taint
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpunode-startup-taint
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpunode-startup-taint }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: "gpunode:startup-taint" }
