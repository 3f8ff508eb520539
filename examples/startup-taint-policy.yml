# Lets nodes lift their own startup taint, with no secret on them. This file sets the limits, and startup-taint-rbac.yml
# grants the right. It needs Kubernetes 1.30. Apply the second only if the first is accepted:
#
#   kubectl apply -f examples/startup-taint-policy.yml && kubectl apply -f examples/startup-taint-rbac.yml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpunode-startup-taint
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes] }
  matchConditions:
    - name: the-lifter
      expression: request.userInfo.username == 'gpunode:startup-taint'
  variables:
    - name: before
      expression: oldObject.spec.?taints.orValue([])
    - name: others
      expression: variables.before.filter(taint, taint.key != 'startup-taint.cluster-autoscaler.kubernetes.io/gpunode')
  validations:
    - message: this user may only lift the startup taint
      expression: >-
        size(variables.others) < size(variables.before) &&
        object.spec.?taints.orValue([]) == variables.others &&
        object.spec.?unschedulable == oldObject.spec.?unschedulable &&
        object.spec.?podCIDRs == oldObject.spec.?podCIDRs &&
        object.spec.?providerID == oldObject.spec.?providerID &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers
    # Every kubelet can act as this user, but none can write the condition of another's Node.
    - message: the startup taint stays until the Node is GPUHealthy
      expression: >-
        oldObject.?status.?conditions.orValue([]).exists(condition,
          condition.type == 'GPUHealthy' && condition.status == 'True')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpunode-startup-taint
spec:
  policyName: gpunode-startup-taint
  validationActions: [Deny]
