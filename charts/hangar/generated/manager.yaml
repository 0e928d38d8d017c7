apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: hangar-system
  name: hangar-manager
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hangar-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hangar-manager}
subjects:
- {kind: ServiceAccount, name: hangar-manager, namespace: hangar-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: hangar-system
  name: hangar-leader-election
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: hangar-system
  name: hangar-leader-election
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hangar-leader-election}
subjects:
- {kind: ServiceAccount, name: hangar-manager, namespace: hangar-system}
