# An AccessRequest must name its own caller, who must have the right to its role on that control plane.
# The manager signs none unless this policy refuses a false name. So both rules are one expression.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hangar-access-requests
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [hangar.cluster.x-k8s.io], apiVersions: ["*"], resources: [accessrequests], operations: [CREATE]}
  validations:
  - expression: >-
      object.spec.user == request.userInfo.username &&
      authorizer.group('controlplane.cluster.x-k8s.io').resource('kamajicontrolplanes').subresource(object.spec.role + '-access')
      .namespace(request.namespace).name(object.spec.controlPlaneName).check('create').allowed()
    reason: Forbidden
    messageExpression: >-
      object.spec.user != request.userInfo.username ?
      'spec.user must be your own name, ' + request.userInfo.username :
      'spec.role needs the right to create kamajicontrolplanes/' + object.spec.role + '-access for ' + object.spec.controlPlaneName + ' in this namespace'
  # The first would keep it past its end, and the second would have clusterctl move try to take it along.
  - expression: "!has(object.metadata.finalizers) && !has(object.metadata.ownerReferences)"
    message: an AccessRequest may have no metadata.finalizers and no metadata.ownerReferences
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hangar-access-requests
spec:
  policyName: hangar-access-requests
  validationActions: [Deny]
---
# These two are bound to no one. A RoleBinding gives one for the clusters of its namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hangar-cluster-viewer
rules:
- {apiGroups: [hangar.cluster.x-k8s.io], resources: [accessrequests], verbs: [create, get, list, watch]}
- {apiGroups: [controlplane.cluster.x-k8s.io], resources: [kamajicontrolplanes/viewer-access], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hangar-cluster-admin
rules:
- {apiGroups: [hangar.cluster.x-k8s.io], resources: [accessrequests], verbs: [create, get, list, watch]}
- {apiGroups: [controlplane.cluster.x-k8s.io], resources: [kamajicontrolplanes/viewer-access, kamajicontrolplanes/admin-access], verbs: [create]}
