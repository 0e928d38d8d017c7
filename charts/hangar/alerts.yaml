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
  - alert: HangarManagerDown
    expr: absent(up{service="hangar-metrics"} == 1)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: No manager answers. Control planes serve on, but nothing is renewed, backed up or reported.
