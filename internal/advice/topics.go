package advice

import (
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

type reasons = []v1alpha2.Reason

// Topics have an entry for every reason that is not a success.
var Topics = []Topic{
	{"Any stage", []Entry{
		{
			Reasons: reasons{v1alpha2.ReasonWaitingForCluster},
			Text:    "No Cluster owns or names the control plane. Name it in one Cluster's `spec.controlPlaneRef`.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonEarlierStage},
			Text:    "The stage was not tried. See the conditions before it.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonInvalidSpec},
			Text:    "Correct the field that the message names; `kubectl hangar validate` checks a manifest first. A built-in control plane that has served goes on from its last good spec: it renews, backs up and ends a transfer, and takes no other change.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonRefused},
			Text:    "The management cluster refused an object, for a quota, a policy, or a bad value in a pod's field. Mend what the message quotes. The pods go on from the last spec that was accepted.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonNameTaken},
			Text:    "Someone else's object has a name that Hangar needs. Remove it, or hand it over with the label in the message.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonUnreadableRecord},
			Text:    "Hangar's annotation on the object is damaged, or from a newer Hangar. Restore it, or upgrade.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonServedElsewhere},
			Text:    "The Cluster is initialized, but has neither a TenantControlPlane nor Hangar's keys. Restore whichever it had.",
			Page:    "deletion.md#restoring-the-management-cluster",
		},
		{
			Reasons: reasons{v1alpha2.ReasonHostingUnusable},
			Text:    "The Secret of `externalClusterReference` is missing or refused. Give it a self-contained kubeconfig.",
			Page:    "moving.md#hosting-the-pods-in-another-cluster",
		},
		{
			Reasons: reasons{v1alpha2.ReasonRequestFailed},
			Text:    "A request failed in a way that has no reason of its own, and is retried. If it lasts, read the manager's log.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonAttemptsExhausted},
			Text:    "A readiness check ran out of attempts. Mend the cause in the message, then run `kubectl hangar retry`.",
			Page:    "readiness.md",
		},
		{
			Reasons: reasons{clusterv1.PausedReason},
			Text:    "Hangar changes nothing, and renews nothing. Set the Cluster's `spec.paused` to false, or remove the annotation.",
			Page:    "control-plane.md#pausing",
		},
	}},
	{"A request that is not answered", []Entry{
		{
			Reasons: reasons{v1alpha2.ReasonNoSuchHost},
			Text:    "Check the DNS record, as the management cluster sees it.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonConnectionRefused},
			Text:    "It is normal for a moment after a pod starts. If it lasts, check the Service's backends, or the load balancer's targets.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonTimedOut},
			Text:    "Check firewalls and NetworkPolicies, and for a proxy that accepts and forwards nowhere.",
			Page:    "security.md#the-network",
		},
		{
			Reasons: reasons{v1alpha2.ReasonWrongCertificate},
			Text:    "Something else answers. Look for another cluster at that address, or an ingress that ends TLS and does not pass it through.",
			Page:    "exposure.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonWrongCluster},
			Text:    "Another cluster with the same CA answers. Lead the address to this one.",
			Page:    "exposure.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonNotReady},
			Text:    "The server says that it is not ready, and the message lists its failing checks. If it lasts, run `kubectl hangar logs`.",
		},
	}},
	{"The endpoint", []Entry{
		{
			Reasons: reasons{v1alpha2.ReasonWaitingForLoadBalancer},
			Text:    "The Service has no address. If it lasts, check the load balancer controller, and the Service's events.",
			Page:    "exposure.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonServiceAddressNeeded},
			Text:    "A NodePort needs an address. Set `spec.network.serviceAddress`.",
			Page:    "exposure.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonGatewayAPIMissing, v1alpha2.ReasonWaitingForGateway, v1alpha2.ReasonRouteRejected},
			Text:    "Install the TLSRoute CRD in `v1`, or check the Gateway's listeners.",
			Page:    "exposure.md#gateway-api",
		},
		{
			Reasons: reasons{v1alpha2.ReasonAddressDrifted},
			Text:    "The Service has lost the published address. Give it back, or move the endpoint.",
			Page:    "exposure.md#moving-the-endpoint",
		},
		{
			Reasons: reasons{v1alpha2.ReasonWaitingForInfraCluster},
			Text:    "The InfraCluster does not exist yet, is not ready (CloudStack), or has no endpoint to adopt. If it lasts, look at its status.",
			Page:    "providers.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonInfraKindUnknown},
			Text:    "The InfraCluster's CRD is absent, or has no contract label. Install its provider.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonInfraForbidden},
			Text:    "Grant the manager the right to patch the InfraCluster.",
			Page:    "manager.md#permissions",
		},
		{
			Reasons: reasons{v1alpha2.ReasonInfraRefused, v1alpha2.ReasonEndpointNotStored},
			Text:    "The InfraCluster's webhook or schema does not take the endpoint. Try `spec.network.endpointStrategy: ClusterOnly`.",
			Page:    "providers.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonEndpointConflict, v1alpha2.ReasonNotOnCluster},
			Text:    "The control plane, the Cluster and the InfraCluster do not have one endpoint. Make their hosts the same; `EndpointPublished` has the cause.",
			Page:    "exposure.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonProviderLoadBalancerOn},
			Text:    "The infrastructure provider makes a load balancer of its own, which leads nowhere. Turn that off.",
			Page:    "providers.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonAdvertiseAddressNeeded},
			Text:    "The cluster's pods have no way to its API server. Behind a Gateway or an Ingress, set `spec.addons.nodeProxy`. Otherwise set `spec.network.advertiseAddress`.",
			Page:    "exposure.md#pods-behind-a-shared-address",
		},
		{
			Reasons: reasons{v1alpha2.ReasonNodeProxyNotReady, v1alpha2.ReasonPullSecretUnusable},
			Text:    "A worker cannot pull the node proxy's image, or the router does not lead the proxy's names to the cluster.",
			Page:    "node-proxy.md#when-it-does-not-work",
		},
		{
			Reasons: reasons{v1alpha2.ReasonHostnameTaken},
			Text:    "Another cluster has that name on the router. Choose another.",
			Page:    "exposure.md#who-owns-a-name",
		},
	}},
	{"Keys", []Entry{
		{
			Reasons: reasons{v1alpha2.ReasonKeysMissing, v1alpha2.ReasonKeysInvalid, v1alpha2.ReasonKeysChanged},
			Text:    "Restore or mend the Secret that the message names. Hangar makes no new key for a cluster that has served.",
			Page:    "deletion.md#restoring-the-management-cluster",
		},
		{
			Reasons: reasons{v1alpha2.ReasonKeysQueued},
			Text:    "Many control planes are being made, and their keys take turns. More CPU for the manager shortens the wait.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonRewriting},
			Text:    "The stored Secrets are being encrypted with the present key. It ends by itself.",
			Page:    "certificates.md#rotating-the-keys",
		},
		{
			Reasons: reasons{v1alpha2.Reason(plane.TrustingBoth), v1alpha2.Reason(plane.Reissuing), v1alpha2.Reason(plane.GracePeriod), v1alpha2.Reason(plane.DroppingOld)},
			Text:    "This stage of a rotation ends by itself. The message says what is awaited.",
			Page:    "certificates.md",
		},
		{
			Reasons: reasons{v1alpha2.Reason(plane.ReplacingWorkers), v1alpha2.Reason(plane.ReplacingWorkersAgain)},
			Text:    "The CA is being rotated. When the message lists workers, replace them.",
			Page:    "certificates.md#rotating-the-ca",
		},
		{
			Reasons: reasons{v1alpha2.ReasonEncryptionChanged},
			Text:    "With that change of your own encryption, a stored value could not be read. Take it back. The pods stay as they are.",
			Page:    "recipes.md#your-own-encryption",
		},
	}},
	{"Stores", []Entry{
		{
			Reasons: reasons{v1alpha2.ReasonDataStoreNotFound},
			Text:    "Create or restore the DataStore.",
			Page:    "datastore.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonWaitingForDataStore},
			Text:    "The message has the store's own cause. See `kubectl describe datastore`.",
			Page:    "datastore.md#when-it-is-down",
		},
		{
			Reasons: reasons{v1alpha2.ReasonDataStoreBusy},
			Text:    "Many control planes are being made or deleted, and their logins take turns. It ends by itself, and uses up no attempt.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonNoStorageClass},
			Text:    "Give the management cluster a default StorageClass, or set the DataStore's `spec.managed.storageClassName`.",
			Page:    "datastore.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonDataStoreUnsafe},
			Text:    "The store would not keep clusters apart. Mend what the message names.",
			Page:    "external-datastores.md#what-the-database-needs",
		},
		{
			Reasons: reasons{v1alpha2.ReasonDataStoreRefuses, v1alpha2.ReasonSecretMissing},
			Text:    "A login is wrong or lacks a right, or a Secret is absent. Mend the one that the message names.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonQuotaNear, v1alpha2.ReasonSpaceAlarm},
			Text:    "The store is nearly full, or full. Delete objects in its fullest cluster, or raise its size.",
			Page:    "datastore.md#when-it-is-full",
		},
		{
			Reasons: reasons{v1alpha2.ReasonOverQuota, v1alpha2.ReasonWritesRefused},
			Text:    "The cluster uses more of its store than it may, and is refused new objects, or writes. Delete some, or raise the quota.",
			Page:    "sharing.md#getting-back",
		},
		{
			Reasons: reasons{v1alpha2.ReasonStorageTaken},
			Text:    "The schema or the user is someone else's, or another control plane has the same keys. Choose other names, or delete the copy.",
			Page:    "external-datastores.md#names",
		},
		{
			Reasons: reasons{v1alpha2.ReasonHeldElsewhere},
			Text:    "A control plane of another management cluster has the data. If that one is lost, set the annotation in the message.",
			Page:    "deletion.md#a-second-management-cluster",
		},
		{
			Reasons: reasons{v1alpha2.ReasonWentBack, v1alpha2.ReasonRebuilding},
			Text:    "The store's revision is being raised, or a managed etcd's volumes are being made. It ends by itself.",
			Page:    "revisions.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonDataMissing},
			Text:    "The store no longer holds this cluster's data. Restore the store, or a backup with `kubectl hangar restore`.",
			Page:    "backup.md#restoring",
		},
		{
			Reasons: reasons{v1alpha2.ReasonNamespaceNotAllowed},
			Text:    "Add the namespace to the DataStore's `spec.allowedNamespaces`. Only `default` is open without that field.",
			Page:    "sharing.md#a-pool",
		},
		{
			Reasons: reasons{v1alpha2.ReasonDataStoreFull, v1alpha2.ReasonNoDataStoreFits},
			Text:    "The store has its `maxTenants`, or no store of the pool can take the cluster. Raise the limit, or add a store.",
			Page:    "sharing.md#a-pool",
		},
		{
			Reasons: reasons{v1alpha2.ReasonReplacingMember},
			Text:    "A member of the etcd has lost its data, and Hangar is replacing it. It ends by itself.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonMembersDisagree},
			Text:    "One of the etcd's two serving members is damaged. Follow the message, or go back to a snapshot.",
			Page:    "datastore.md#when-it-is-down",
		},
		{
			Reasons: reasons{v1alpha2.ReasonSnapshotMissing},
			Text:    "The annotation `restore-snapshot` must name one of the DataStore's `status.snapshots`.",
			Page:    "datastore.md#snapshots",
		},
		{
			Reasons: reasons{v1alpha2.ReasonSnapshotOverdue},
			Text:    "The message has the cause. See the pod of `<store>-etcd-snapshots`.",
			Page:    "datastore.md#snapshots",
		},
		{
			Reasons: reasons{v1alpha2.ReasonSharingNode},
			Text:    "The loss of one node would stop the store. The message says how to move a member.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonDraining, v1alpha2.ReasonTenantsStay},
			Text:    "The store is being emptied. Its `status.drain` says which cluster moves, and why any stays.",
			Page:    "sharing.md#draining-a-store",
		},
		{
			Reasons: reasons{v1alpha2.ReasonInUse},
			Text:    "The DataStore is deleted once the control planes in the message have gone.",
		},
	}},
	{"Backups, restores and migrations", []Entry{
		{
			Reasons: reasons{v1alpha2.ReasonNoSchedule},
			Text:    "Nothing backs the cluster up. Set `spec.backup.schedule`, on it or, with the built-in engine, on its DataStore.",
			Page:    "backup.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonBackupOverdue},
			Text:    "The schedule has not been able to make a Backup for a minute. The control plane's events have the cause.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonBackingUp, v1alpha2.ReasonNotServed},
			Text:    "It is under way, or waits for its turn, or for its cluster to have served.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonTakenBefore},
			Text:    "A Backup of that name was taken earlier. For a new one, use another name.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonDestinationFails},
			Text:    "The message has the object store's answer. Check the URL and the credentials.",
			Page:    "backup.md#where-they-go",
		},
		{
			Reasons: reasons{v1alpha2.ReasonVerifyingBackup, v1alpha2.ReasonRestoring},
			Text:    "The restore is under way, and ends by itself.",
			Page:    "backup.md#following-a-transfer",
		},
		{
			Reasons: reasons{v1alpha2.ReasonBackupRefused, v1alpha2.ReasonDoesNotFit},
			Text:    "Nothing was touched. Mend what the message names, or take the restore or the migration back.",
			Page:    "backup.md#what-is-checked-first",
		},
		{
			Reasons: reasons{v1alpha2.ReasonRestoredBefore},
			Text:    "That backup or snapshot was restored earlier. To restore it again, add `#2` to its name. Otherwise remove the request.",
			Page:    "backup.md#restoring",
		},
		{
			Reasons: reasons{v1alpha2.ReasonSafetyBackupFailed},
			Text:    "The present data could not be saved, so the cluster serves on it. Mend the destination, then run `kubectl hangar retry`.",
			Page:    "backup.md#in-place-and-undoing-it",
		},
		{
			Reasons: reasons{v1alpha2.ReasonIdentityNeeded},
			Text:    "Say whether this takes the original's place, or is a clone: `kubectl hangar restore --identity Keep`, or `New`.",
			Page:    "backup.md#into-a-new-control-plane",
		},
		{
			Reasons: reasons{v1alpha2.ReasonMigrating},
			Text:    "The data is being moved. It ends by itself.",
			Page:    "external-datastores.md#migration",
		},
		{
			Reasons: reasons{v1alpha2.ReasonMigrationFailed},
			Text:    "The former store serves on. Mend the cause and run `kubectl hangar retry`, or name that store again.",
			Page:    "external-datastores.md#migration",
		},
		{
			Reasons: reasons{v1alpha2.ReasonRevisionTooLow},
			Text:    "Raise the revision of the store that the data is to go to.",
			Page:    "revisions.md#in-a-migration-or-a-restore",
		},
	}},
	{"Pods and rollouts", []Entry{
		{
			Reasons: reasons{v1alpha2.ReasonPodsStarting},
			Text:    "A pod is not ready yet. If it lasts, see its events.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonPodUnschedulable, v1alpha2.ReasonPodsRefused},
			Text:    "The message quotes the scheduler, or the policy or quota. Make room, or change what the pods ask for.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonImageUnavailable},
			Text:    "A node cannot pull the image in the message. Check `spec.version`, `spec.registry` and any mirror.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonContainerFailing},
			Text:    "The message has the container's last line, such as an unknown flag. For the rest, run `kubectl hangar logs --component all`.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonSleeping},
			Text:    "`spec.replicas` is 0: raise it. Or the cluster hibernates: run `kubectl hangar wake`.",
			Page:    "hibernation.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonAwake, v1alpha2.ReasonNotIdle, v1alpha2.ReasonHasWorkers, v1alpha2.ReasonWorkUnderWay},
			Text:    "Nothing is wrong. The message says what keeps the cluster awake.",
			Page:    "hibernation.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonActivityUnknown},
			Text:    "The manager cannot read the API servers' metrics, so the cluster stays awake. Let it reach their pods at port 6443, and leave API priority and fairness on.",
			Page:    "hibernation.md#when-a-cluster-is-idle",
		},
		{
			Reasons: reasons{v1alpha2.ReasonWaitingForWaker, v1alpha2.ReasonWakerFails},
			Text:    "Look at the Deployment `hangar-waker` beside the manager, and let the manager reach its pod. Meanwhile a cluster that is awake stays so, and no request wakes one that sleeps.",
			Page:    "hibernation.md#waking-on-request",
		},
		{
			Reasons: reasons{v1alpha2.ReasonMountMissing},
			Text:    "Create the Secret, the ConfigMap or the key that the pods mount. Those that run serve on.",
			Page:    "recipes.md#when-a-mounted-file-changes",
		},
		{
			Reasons: reasons{v1alpha2.ReasonWorkerTooOld, v1alpha2.ReasonUpgradeUnderWay},
			Text:    "The upgrade waits for the Machine that the message names, or for the upgrade before it.",
			Page:    "upgrades.md#the-rules",
		},
		{
			Reasons: reasons{v1alpha2.ReasonWaitingForAgents, v1alpha2.ReasonAgentsUncounted, v1alpha2.ReasonAgentsLate},
			Text:    "A new pod waits for the tunnel's agents. On a pod, the last two say that it was let in without them.",
			Page:    "upgrades.md#the-tunnel",
		},
		{
			Reasons: reasons{v1alpha2.ReasonWaitingForTurn, v1alpha2.ReasonDataStoreRolling, v1alpha2.ReasonRolloutsHalted, v1alpha2.ReasonRolloutsOff, v1alpha2.ReasonNotHealthy},
			Text:    "New pods wait for their turn, and the old ones serve. `kubectl hangar restart` goes ahead now.",
			Page:    "upgrading-hangar.md#new-pods-take-turns",
		},
		{
			Reasons: reasons{v1alpha2.ReasonRolloutFailed},
			Text:    "A rollout that Hangar began is stuck, and halts the others. Mend the pod's trouble in the message, or pause this cluster.",
			Page:    "upgrading-hangar.md#new-pods-take-turns",
		},
	}},
	{"Workers", []Entry{
		{
			Reasons: reasons{v1alpha2.ReasonWaitingForSigner},
			Text:    "The controller manager has not signed the test token. If it lasts, run `kubectl hangar logs --component controller-manager`.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonTenantWriteFailed},
			Text:    "The cluster refused one of Hangar's objects, often through a webhook whose pod is down. Mend that webhook.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonWaitingForPods, v1alpha2.ReasonMaxHoldReached},
			Text:    "Health checks are held until the pods in `spec.remediationGate` run, or were let go without them. Check those pods.",
			Page:    "remediation-gate.md#the-remediation-gate",
		},
		{
			Reasons: reasons{v1alpha2.ReasonNodesLost},
			Text:    "Most Nodes have stopped reporting, and no Machine is replaced meanwhile. Check their way to the endpoint.",
			Page:    "remediation-gate.md#through-an-outage",
		},
		{
			Reasons: reasons{v1alpha2.ReasonNoWorkers},
			Text:    "No worker has an agent of the tunnel yet.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonAgentsNotReady},
			Text:    "Mend the agent's trouble in the message, such as its image.",
		},
		{
			Reasons: reasons{v1alpha2.ReasonTunnelDown},
			Text:    "Workers must reach the tunnel's port. Read the log of the agent that the message names.",
			Page:    "upgrades.md#the-tunnel",
		},
	}},
	{"Access", []Entry{
		{
			Reasons: reasons{v1alpha2.ReasonAuditWebhookUnusable},
			Text:    "Mend the audit webhook's Secret. The pods keep the last good one.",
			Page:    "access.md#the-audit-log",
		},
		{
			Reasons: reasons{v1alpha2.ReasonReloadingAuthentication},
			Text:    "An API server has yet to load `spec.authentication`. If it lasts, an issuer does not answer.",
			Page:    "access.md#logging-in-with-openid-connect",
		},
		{
			Reasons: reasons{v1alpha2.ReasonPolicyNotInForce},
			Text:    "Install the policy of `config/rbac/access.yaml`, and ask again.",
			Page:    "access.md#short-lived-kubeconfigs",
		},
		{
			Reasons: reasons{v1alpha2.ReasonNoControlPlane},
			Text:    "The AccessRequest names no control plane of its namespace.",
		},
	}},
	{"The Kamaji engine", []Entry{
		{
			Reasons: reasons{v1alpha2.ReasonKamajiMissing, v1alpha2.ReasonWaitingForKamaji},
			Text:    "Install Kamaji, or read its log.",
			Page:    "kamaji.md#the-kamaji-engine",
		},
		{
			Reasons: reasons{v1alpha2.ReasonTakeoverDiffers},
			Text:    "The TenantControlPlane is not what its control plane asks for. Edit either, in the fields that the message names. It serves on meanwhile.",
			Page:    "kamaji.md",
		},
		{
			Reasons: reasons{v1alpha2.ReasonConverting},
			Text:    "The cluster is on its way to the built-in engine. The API is down from the phase Stopping on.",
			Page:    "kamaji.md#2-convert-each-cluster",
		},
		{
			Reasons: reasons{v1alpha2.ReasonConversionRefused},
			Text:    "Kamaji serves on, and is given no change. Mend what the message names, or set `spec.engine` back.",
			Page:    "kamaji.md#what-is-refused",
		},
		{
			Reasons: reasons{v1alpha2.ReasonConversionFailed},
			Text:    "Kamaji serves again. Mend the cause, and run `kubectl hangar retry`.",
			Page:    "kamaji.md#taking-it-back",
		},
		{
			Reasons: reasons{v1alpha2.ReasonConversionWithdrawn},
			Text:    "The spec still names Hangar's store, and Kamaji would migrate to one of that name. Put back the fields that the message names.",
			Page:    "kamaji.md#taking-it-back",
		},
		{
			Reasons: reasons{v1alpha2.ReasonOtherProvider},
			Text:    "Kamaji's own provider is running, so Hangar does nothing. This is only ever in an event.",
			Page:    "kamaji.md",
		},
	}},
}
