# The members of a managed etcd have the same value, so they cannot take the manager's room: nothing would then finish their store, or say why.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: hangar-manager
value: 1000000000
preemptionPolicy: Never
description: Hangar's manager.
