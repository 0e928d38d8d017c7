# The members of a managed etcd have the same value, so they cannot preempt the manager: nothing would then finish their store, or say why.
# The manager preempts no one, since tenants serve without it.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: hangar-manager
value: 1000000000
preemptionPolicy: Never
description: Hangar's manager.
