groups:
- name: hangar
  rules:
  - alert: HangarControlPlaneStalled
    expr: hangar_control_plane_condition{condition="Stalled"} == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.name }} needs a person. Its Stalled condition says what to do."
  - alert: HangarControlPlaneDown
    # One that is asleep is neither reconciling nor stalled.
    expr: >-
      hangar_control_plane_condition{condition="Available"} == 0
      and on (namespace, name) hangar_control_plane_condition{condition=~"Reconciling|Stalled"} == 1
      unless on (namespace, name) hangar_control_plane_condition{condition="Deleting"} == 1
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.name }} does not serve. Its Available condition has the cause."
  - alert: HangarNodesLost
    expr: hangar_control_plane_condition{condition="RemediationHeld"} == 1
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "Most Nodes of {{ $labels.namespace }}/{{ $labels.name }} have stopped reporting, so its health checks are held."
  - alert: HangarTunnelDown
    expr: hangar_control_plane_condition{condition="TunnelReady"} == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.name }} reaches no worker, so its webhooks and kubectl logs fail. Its TunnelReady condition has the cause."
  - alert: HangarOverQuota
    expr: hangar_control_plane_condition{condition="WithinQuota"} == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.name }} uses more of its DataStore than it may. Its WithinQuota condition says what it is refused."
  - alert: HangarRolloutOverdue
    expr: hangar_control_plane_condition{condition="RolloutPending"} == 1
    for: 24h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.name }} has waited a day for new pods. Its RolloutPending condition says why."
  - alert: HangarControlPlaneNotSettling
    expr: hangar_control_plane_condition{condition="Reconciling"} == 1
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.name }} has not settled for an hour, as when new pods fail beside old ones. Its Reconciling condition has the cause."
  - alert: HangarEndpointUnreachable
    expr: hangar_control_plane_condition{condition="EndpointReachable"} == 0
    for: 30m
    labels: {severity: info}
    annotations:
      summary: "The manager does not reach {{ $labels.namespace }}/{{ $labels.name }} at its endpoint, so workers may not either. Its EndpointReachable condition has the cause."
  - alert: HangarUnreachableFromPods
    expr: hangar_control_plane_condition{condition="ReachableFromPods"} == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The pods of {{ $labels.namespace }}/{{ $labels.name }} have no way to its API server. Its ReachableFromPods condition has the remedy."
  - alert: HangarRemediationGateClosed
    expr: hangar_control_plane_condition{condition="RemediationGateOpen"} == 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "The health checks of {{ $labels.namespace }}/{{ $labels.name }} are still held. Its RemediationGateOpen condition names the pods that it waits for."
  - alert: HangarCARotationUnfinished
    expr: hangar_control_plane_condition{condition="RotatingCA"} == 1
    for: 2h
    labels: {severity: warning}
    annotations:
      summary: "The CA of {{ $labels.namespace }}/{{ $labels.name }} is still being rotated. Its RotatingCA condition lists any workers for you to replace."
  - alert: HangarKeyRotationUnfinished
    # This suits the default grace period of a day.
    expr: hangar_control_plane_condition{condition="RotatingKeys"} == 1
    for: 26h
    labels: {severity: warning}
    annotations:
      summary: "The keys of {{ $labels.namespace }}/{{ $labels.name }} are still being rotated. Its RotatingKeys condition says what is awaited."
  - alert: HangarControlPlanePaused
    expr: hangar_control_plane_condition{condition="Paused"} == 1
    for: 6h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.name }} is still paused, so nothing of it is renewed or mended."
  - alert: HangarDeletionStuck
    expr: hangar_control_plane_condition{condition="Deleting"} == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.name }} is still being deleted. Its Deleting condition says what holds that up."
  - alert: HangarStandingDown
    expr: hangar_standing_down == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Kamaji's provider holds its lease, so Hangar renews, backs up and reports nothing.
  - alert: HangarCertificateExpiring
    expr: hangar_certificate_expiry_timestamp_seconds - time() < 30 * 86400
    labels: {severity: warning}
    annotations:
      summary: "A certificate of {{ $labels.namespace }}/{{ $labels.name }} expires within 30 days: it is a CA, or was not renewed."
  - alert: HangarBackupFailing
    expr: hangar_control_plane_condition{condition="BackedUp"} == 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "The backup of {{ $labels.namespace }}/{{ $labels.name }} is not complete. Its BackedUp condition has the cause."
  - alert: HangarBackupOld
    # This suits schedules of a day or less.
    expr: >-
      time() - hangar_last_backup_timestamp_seconds > 26 * 3600
      and on (namespace, name) hangar_control_plane_condition{condition="BackedUp"}
    labels: {severity: warning}
    annotations:
      summary: "The newest backup of {{ $labels.namespace }}/{{ $labels.name }} is more than a day old."
  - alert: HangarDataStoreDown
    expr: hangar_datastore_ready == 0
    for: 3m
    labels: {severity: critical}
    annotations:
      summary: "DataStore {{ $labels.datastore }} does not serve."
  - alert: HangarDataStoreStalled
    expr: hangar_datastore_condition{condition="Stalled"} == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "DataStore {{ $labels.datastore }} needs a person. Its Stalled condition says what to do."
  - alert: HangarDataStoreNotSettling
    expr: hangar_datastore_condition{condition="Reconciling"} == 1
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "DataStore {{ $labels.datastore }} has not settled for an hour. Its Reconciling condition has the cause."
  - alert: HangarDataStoreMembersShareNode
    expr: hangar_datastore_condition{condition="MembersApart"} == 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: "The loss of one node would stop DataStore {{ $labels.datastore }}. Its MembersApart condition says how to move a member."
  - alert: HangarDataStoreNotDrained
    expr: hangar_datastore_condition{condition="Drained"} == 0
    for: 6h
    labels: {severity: warning}
    annotations:
      summary: "DataStore {{ $labels.datastore }} is still being drained. Its status.drain says which clusters stay, and why."
  - alert: HangarDataStoreMemberDown
    expr: hangar_datastore_ready_members < 3
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "DataStore {{ $labels.datastore }} cannot lose another member."
  - alert: HangarDataStoreSnapshotOverdue
    expr: hangar_datastore_snapshotted == 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "DataStore {{ $labels.datastore }} has no recent snapshot. Its Snapshotted condition has the cause."
  - alert: HangarDataStoreNearlyFull
    expr: hangar_datastore_size_bytes / (hangar_datastore_quota_bytes > 0) > 0.8
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "DataStore {{ $labels.datastore }} has used more than 80% of its quota."
  - alert: HangarDataStoreCertificateExpiring
    expr: hangar_datastore_certificate_expiry_timestamp_seconds - time() < 30 * 86400
    labels: {severity: warning}
    annotations:
      summary: "A certificate of DataStore {{ $labels.datastore }} expires within 30 days."
- name: hangar-manager
  rules:
  - alert: HangarManagerDown
    expr: absent(up{service="hangar-metrics"} == 1)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: No manager answers. Control planes serve on, but nothing is renewed, backed up or reported.
