# The manager makes and deletes pods and volumes only for its stores. A Role cannot say so, because their namespace is not installed with it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hangar-manager-storage-only
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, DELETE]}
    - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [CREATE, UPDATE, DELETE]}
    - {apiGroups: [apps], apiVersions: [v1], resources: [statefulsets], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: manager
    expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:hangar-manager$')
  validations:
  - expression: request.namespace == 'hangar-storage'
    reason: Forbidden
    message: Hangar's manager may do this only in the namespace hangar-storage
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hangar-manager-storage-only
spec:
  policyName: hangar-manager-storage-only
  validationActions: [Deny]
