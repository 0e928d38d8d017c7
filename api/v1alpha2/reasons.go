package v1alpha2

// A Reason is the reason of a condition. Reasons are public interface.
type Reason string

// Reasons that any stage can have.
const (
	ReasonWaitingForCluster Reason = "WaitingForCluster"
	ReasonInvalidSpec       Reason = "InvalidSpec"
	ReasonUnreadableRecord  Reason = "UnreadableRecord"
	ReasonServedElsewhere   Reason = "ServedElsewhere"
	ReasonNameTaken         Reason = "NameTaken"
	ReasonRefused           Reason = "Refused"
	ReasonRequestFailed     Reason = "RequestFailed"
	ReasonEarlierStage      Reason = "WaitingForEarlierStage"
)

// Reasons of Reconciling and Stalled while they are false.
const (
	ReasonSettled    Reason = "Settled"
	ReasonNotStalled Reason = "NotStalled"
)

// Reasons of EndpointAllocated and EndpointPublished.
const (
	ReasonAllocated              Reason = "Allocated"
	ReasonWaitingForLoadBalancer Reason = "WaitingForLoadBalancer"
	ReasonServiceAddressNeeded   Reason = "ServiceAddressNeeded"
	ReasonGatewayAPIMissing      Reason = "GatewayAPIMissing"
	ReasonWaitingForGateway      Reason = "WaitingForGateway"
	ReasonRouteRejected          Reason = "RouteRejected"
	ReasonHostnameTaken          Reason = "HostnameTaken"
	ReasonPullSecretUnusable     Reason = "PullSecretUnusable"
	ReasonAddressDrifted         Reason = "AddressDrifted"
	ReasonPublished              Reason = "Published"
	ReasonEndpointConflict       Reason = "EndpointConflict"
	ReasonWaitingForInfraCluster Reason = "WaitingForInfraCluster"
	ReasonInfraKindUnknown       Reason = "InfraKindUnknown"
	ReasonInfraForbidden         Reason = "InfraClusterForbidden"
	ReasonInfraRefused           Reason = "InfraClusterRefused"
	ReasonEndpointNotStored      Reason = "EndpointNotStored"
	ReasonProviderLoadBalancerOn Reason = "ProviderLoadBalancerOn"
)

// Reasons of CertificatesAvailable.
const (
	ReasonIssued      Reason = "Issued"
	ReasonNotRotating Reason = "NotRotating"
	ReasonKeysMissing Reason = "KeysMissing"
	ReasonKeysQueued  Reason = "KeysQueued"
	ReasonKeysInvalid Reason = "KeysInvalid"
	ReasonKeysChanged Reason = "KeysChanged"
)

// Reasons of DataStoreReady, and of a DataStore's Ready.
const (
	ReasonClaimed             Reason = "Claimed"
	ReasonServing             Reason = "Serving"
	ReasonDataStoreNotFound   Reason = "DataStoreNotFound"
	ReasonWaitingForDataStore Reason = "WaitingForDataStore"
	ReasonDataStoreBusy       Reason = "DataStoreBusy"
	ReasonNoStorageClass      Reason = "NoStorageClass"
	ReasonDataStoreUnsafe     Reason = "DataStoreUnsafe"
	ReasonStorageTaken        Reason = "StorageTaken"
	ReasonQuotaNear           Reason = "QuotaNear"
	ReasonSpaceAlarm          Reason = "SpaceAlarm"
	ReasonReplacingMember     Reason = "ReplacingMember"
	ReasonInUse               Reason = "InUse"
	ReasonDataMissing         Reason = "DataMissing"
	ReasonDataStoreRefuses    Reason = "DataStoreRefuses"
	ReasonNamespaceNotAllowed Reason = "NamespaceNotAllowed"
	ReasonSecretMissing       Reason = "SecretMissing"
	ReasonHeldElsewhere       Reason = "HeldElsewhere"
	ReasonWentBack            Reason = "WentBack"
	ReasonRebuilding          Reason = "Rebuilding"
	ReasonMembersDisagree     Reason = "MembersDisagree"
	ReasonDataStoreFull       Reason = "DataStoreFull"
	ReasonNoDataStoreFits     Reason = "NoDataStoreFits"
)

// Reasons of WithinQuota.
const (
	ReasonWithinQuota   Reason = "WithinQuota"
	ReasonOverQuota     Reason = "OverQuota"
	ReasonWritesRefused Reason = "WritesRefused"
)

// Reasons of a DataStore's Drained.
const (
	ReasonDrained     Reason = "Drained"
	ReasonDraining    Reason = "Draining"
	ReasonTenantsStay Reason = "TenantsStay"
)

// Reasons of a managed etcd's Snapshotted and MembersApart.
const (
	ReasonSnapshotOverdue Reason = "SnapshotOverdue"
	ReasonSnapshotMissing Reason = "SnapshotMissing"
	ReasonOnOwnNodes      Reason = "OnOwnNodes"
	ReasonSharingNode     Reason = "SharingNode"
)

// Reasons of backups, restores and migrations.
const (
	ReasonBackingUp          Reason = "BackingUp"
	ReasonBackupOverdue      Reason = "BackupOverdue"
	ReasonComplete           Reason = "Complete"
	ReasonNotServed          Reason = "NotServed"
	ReasonDestinationFails   Reason = "DestinationFails"
	ReasonVerifyingBackup    Reason = "VerifyingBackup"
	ReasonBackupRefused      Reason = "BackupRefused"
	ReasonRestoring          Reason = "Restoring"
	ReasonRestored           Reason = "Restored"
	ReasonMigrating          Reason = "Migrating"
	ReasonMigrationFailed    Reason = "MigrationFailed"
	ReasonRevisionTooLow     Reason = "RevisionTooLow"
	ReasonNoSchedule         Reason = "NoSchedule"
	ReasonTakenBefore        Reason = "TakenBefore"
	ReasonIdentityNeeded     Reason = "IdentityNeeded"
	ReasonRestoredBefore     Reason = "RestoredBefore"
	ReasonSafetyBackupFailed Reason = "SafetyBackupFailed"
	ReasonDoesNotFit         Reason = "DoesNotFit"
)

// Reasons of APIServerReady. Those about pods apply to a DataStore too.
const (
	ReasonAnswering         Reason = "Answering"
	ReasonWorkerTooOld      Reason = "WorkerTooOld"
	ReasonUpgradeUnderWay   Reason = "UpgradeUnderWay"
	ReasonSleeping          Reason = "Sleeping"
	ReasonPodsStarting      Reason = "PodsStarting"
	ReasonPodsRefused       Reason = "PodsRefused"
	ReasonPodUnschedulable  Reason = "PodUnschedulable"
	ReasonImageUnavailable  Reason = "ImageUnavailable"
	ReasonContainerFailing  Reason = "ContainerFailing"
	ReasonEncryptionChanged Reason = "EncryptionChanged"
)

// Reasons of Hibernating. The first three are those of a cluster that sleeps.
const (
	ReasonAskedToSleep    Reason = "AskedToSleep"
	ReasonScheduled       Reason = "Scheduled"
	ReasonIdle            Reason = "Idle"
	ReasonAwake           Reason = "Awake"
	ReasonNotIdle         Reason = "NotIdle"
	ReasonHasWorkers      Reason = "HasWorkers"
	ReasonWorkUnderWay    Reason = "WorkUnderWay"
	ReasonActivityUnknown Reason = "ActivityUnknown"
	ReasonWaitingForWaker Reason = "WaitingForWaker"
	ReasonWakerFails      Reason = "WakerFails"
)

// Reasons that only Stalled and Reconciling show.
const (
	ReasonAuditWebhookUnusable    Reason = "AuditWebhookUnusable"
	ReasonMountMissing            Reason = "MountMissing"
	ReasonReloadingAuthentication Reason = "ReloadingAuthentication"
	ReasonRewriting               Reason = "Rewriting"
)

// Reasons of an AccessRequest's Issued.
const (
	ReasonPolicyNotInForce Reason = "PolicyNotInForce"
	ReasonNoControlPlane   Reason = "NoControlPlane"
)

// Reasons of RolloutPending.
const (
	ReasonUpToDate         Reason = "UpToDate"
	ReasonWaitingForTurn   Reason = "WaitingForTurn"
	ReasonDataStoreRolling Reason = "DataStoreRolling"
	ReasonRolloutsHalted   Reason = "RolloutsHalted"
	ReasonRolloutsOff      Reason = "RolloutsOff"
	ReasonNotHealthy       Reason = "NotHealthy"
	// ReasonRolloutFailed is on Stalled, for the control plane whose failure has halted the others.
	ReasonRolloutFailed Reason = "RolloutFailed"
)

// Reasons of a request that was not answered.
const (
	ReasonNoSuchHost        Reason = "NoSuchHost"
	ReasonConnectionRefused Reason = "ConnectionRefused"
	ReasonTimedOut          Reason = "TimedOut"
	ReasonWrongCertificate  Reason = "WrongCertificate"
	ReasonWrongCluster      Reason = "WrongCluster"
	ReasonAttemptsExhausted Reason = "AttemptsExhausted"
	ReasonNotReady          Reason = "NotReady"
)

// Reasons of WorkersCanJoin.
const (
	ReasonJoinProven        Reason = "JoinProven"
	ReasonTenantWriteFailed Reason = "TenantWriteFailed"
	ReasonWaitingForSigner  Reason = "WaitingForSigner"
	ReasonNotOnCluster      Reason = "EndpointNotOnCluster"
)

// Reasons of ReachableFromPods.
const (
	ReasonBackendsKnown          Reason = "BackendsKnown"
	ReasonAdvertiseAddressNeeded Reason = "AdvertiseAddressNeeded"
	ReasonNodeProxyNotReady      Reason = "NodeProxyNotReady"
)

// Reasons of TunnelReady, and of the readiness gate of a pod that waits for the agents.
const (
	ReasonNoWorkers        Reason = "NoWorkers"
	ReasonAgentsNotReady   Reason = "AgentsNotReady"
	ReasonTunnelDown       Reason = "TunnelDown"
	ReasonWaitingForAgents Reason = "WaitingForAgents"
	ReasonAgentsConnected  Reason = "AgentsConnected"
	ReasonNoAgentsToAwait  Reason = "NoAgentsToAwait"
	ReasonAgentsLate       Reason = "AgentsLate"
	ReasonAgentsUncounted  Reason = "AgentsUncounted"
)

// Reasons of RemediationGateOpen and RemediationHeld.
const (
	ReasonNodesLost      Reason = "NodesLost"
	ReasonWaitingForPods Reason = "WaitingForPods"
	ReasonPodsReady      Reason = "PodsReady"
	ReasonMaxHoldReached Reason = "MaxHoldReached"
)

// Reasons of the Kamaji engine.
const (
	ReasonKamajiMissing    Reason = "KamajiMissing"
	ReasonWaitingForKamaji Reason = "WaitingForKamaji"
	ReasonHostingUnusable  Reason = "HostingClusterUnusable"
	ReasonUpToKamaji       Reason = "UpToKamaji"
	ReasonTakeoverDiffers  Reason = "TakeoverDiffers"
	// ReasonOtherProvider is only ever in an event, since the status is then the other provider's to write.
	ReasonOtherProvider Reason = "KamajiProviderRunning"
)

// Reasons of a conversion from the Kamaji engine to the built-in one.
const (
	ReasonConverting          Reason = "Converting"
	ReasonConversionRefused   Reason = "ConversionRefused"
	ReasonConversionFailed    Reason = "ConversionFailed"
	ReasonConversionWithdrawn Reason = "ConversionWithdrawn"
)
