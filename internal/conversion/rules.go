package conversion

import (
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/workload"
)

// This file has the rules on the spec and on the TenantControlPlane. It does no I/O.
// What would lose data, change the address, keep a pod from starting or drop a setting unseen is refused. What an edit can mend afterwards is a note.

const apiServerArgs = "spec.apiServer.extraArgs"

// droppedFlags are those of the API server that Kamaji ignores, and that the built-in engine would act on.
var droppedFlags = []string{"advertise-address", "enable-admission-plugins", "kubelet-preferred-address-types", "requestheader-allowed-names", "service-account-key-file"}

// callingFlags have the API server call an address of the user's.
var callingFlags = []string{
	"oidc-issuer-url", "authentication-config", "authentication-token-webhook-config-file", "authorization-config", "authorization-webhook-config-file",
	"audit-webhook-config-file", "tracing-config-file",
}

// steadyFields are the control plane's fields that must not change together with the engine, by their paths in a TenantControlPlane.
// Workers depend on them, and the switch cannot be undone.
var steadyFields = map[string]string{
	"spec.kubernetes.version":               "spec.version",
	"spec.controlPlane.service.serviceType": "spec.network.serviceType",
	"spec.controlPlane.ingress.hostname":    "spec.network.ingress.hostname",
	"spec.controlPlane.gateway.hostname":    "spec.network.gateway.hostname",
	"spec.networkProfile.address":           "spec.network.serviceAddress",
	"spec.networkProfile.advertiseAddress":  "spec.network.advertiseAddress",
	"spec.networkProfile.loadBalancerClass": "spec.network.loadBalancerConfig.loadBalancerClass",
	"spec.networkProfile.port":              "Cluster spec.clusterNetwork.apiServerPort",
	"spec.networkProfile.clusterDomain":     "Cluster spec.clusterNetwork.serviceDomain",
	"spec.networkProfile.serviceCidrs":      "Cluster spec.clusterNetwork.services",
	"spec.networkProfile.podCidrs":          "Cluster spec.clusterNetwork.pods",
	"spec.addons.konnectivity":              "spec.addons.konnectivity",
	"spec.addons.konnectivity.server.port":  "spec.addons.konnectivity.server.port",
}

const afterwards = "cannot come together with a conversion. Take it back, and ask for it afterwards."

// checkPossible refuses the control planes that are never converted, or not yet.
func checkPossible(spec *plane.Plane, record plane.Record) (findings Findings) {
	if record.Remote {
		findings = append(findings, refusal("spec.deployment.externalClusterReference", "a cluster that Kamaji runs in a hosting cluster cannot be converted."))
	}
	if record.Tenant != "" && record.Tenant != spec.Name && !record.Remote {
		findings = append(findings, refusal("metadata.name", "the TenantControlPlane is called %s, and the built-in engine would not find its Service under that name.", record.Tenant))
	}
	if !record.Served {
		findings = append(findings, refusal("spec.engine", "the cluster has not served yet. Set it back until it has, or create the cluster anew."))
	}
	return findings
}

// checkTenant finds what is wrong with the TenantControlPlane, or unlike the spec.
func checkTenant(spec *plane.Plane, tenant *kamaji.Tenant, differences kamaji.Differences) (findings Findings) {
	subject := "TenantControlPlane " + tenant.Name()
	if why := tenant.WhyUnreadable(); why != "" {
		findings = append(findings, refusal(subject, "it %s.", why))
	}
	if why := tenant.WhyBusy(); why != "" {
		findings = append(findings, refusal(subject, "it %s. The conversion begins once that has ended.", why))
	}
	if tenant.IsPausedByUser() {
		findings = append(findings, refusal(subject, "it has the annotation %s, so its pods may not be what it says. Remove that.", kamaji.PausedAnnotation))
	}
	for _, edited := range differences.Edited {
		findings = append(findings, refusal(subject+" "+edited, "is not what the control plane asks for, and would be lost. Make the two agree."))
	}
	for _, asked := range differences.Asked {
		if name, isSteady := steadyFields[asked]; isSteady {
			findings = append(findings, refusal(name, "a change of it "+afterwards))
		}
	}
	if !workload.HasSameEncryptionFile(spec, tenant.APIServerArgs(), tenant.APIServerMounts(), tenant.Volumes()) {
		findings = append(findings, refusal(apiServerArgs, "a change of --encryption-provider-config, or of where its file comes from, "+afterwards))
	}
	for _, flag := range droppedFlags {
		if len(args.Values(tenant.APIServerArgs(), flag)) > 0 && len(args.Values(spec.Spec.APIServer.ExtraArgs, flag)) > 0 {
			findings = append(findings, refusal(apiServerArgs, "Kamaji drops --%s, and the built-in engine would act on it. Remove it, and add it again afterwards if you mean it.", flag))
		}
	}
	return findings
}

// checkRequests refuses other work that the spec asks for in the same breath.
func checkRequests(spec *plane.Plane) (findings Findings) {
	annotations := field.NewPath("metadata", "annotations")
	for subject, isAsked := range map[string]bool{
		"spec.restore":      spec.Restore != nil,
		"spec.addons.talos": spec.Spec.Addons.Talos != nil,
		annotations.Key(v1alpha2.RotateCAAnnotation).String():   spec.RotateCA != "",
		annotations.Key(v1alpha2.RotateKeysAnnotation).String(): spec.RotateKeys != "",
	} {
		if isAsked {
			findings = append(findings, refusal(subject, afterwards))
		}
	}
	return findings
}

// componentMounts are the mounts that the spec asks for in Hangar's containers, by their paths in it.
func componentMounts(spec v1alpha2.Settings) map[string][]corev1.VolumeMount {
	return map[string][]corev1.VolumeMount{
		"spec.apiServer.extraVolumeMounts":         spec.APIServer.ExtraVolumeMounts,
		"spec.controllerManager.extraVolumeMounts": spec.ControllerManager.ExtraVolumeMounts,
		"spec.scheduler.extraVolumeMounts":         spec.Scheduler.ExtraVolumeMounts,
	}
}

// usersMounts are those, and the sidecars'.
func usersMounts(spec v1alpha2.Settings) map[string][]corev1.VolumeMount {
	mounts := componentMounts(spec)
	for subject, container := range sidecars(spec) {
		mounts[subject] = container.VolumeMounts
	}
	return mounts
}

// sidecars are the user's containers, by their paths in the spec.
func sidecars(spec v1alpha2.Settings) map[string]corev1.Container {
	containers := map[string]corev1.Container{}
	for _, container := range spec.Deployment.ExtraInitContainers {
		containers["spec.deployment.extraInitContainers["+container.Name+"]"] = container
	}
	for _, container := range spec.Deployment.ExtraContainers {
		containers["spec.deployment.extraContainers["+container.Name+"]"] = container
	}
	return containers
}

// checkMounts refuses a volume, or a file in one, that only Kamaji's pods have. The target is nil if it is the default store, and yet to be made.
func checkMounts(spec *plane.Plane, target *hangarv1.DataStore) (findings Findings) {
	isOnSQL := target != nil && target.Spec.Driver != hangarv1.DriverEtcd
	for subject, mounts := range usersMounts(spec.Spec) {
		for _, mount := range mounts {
			if !workload.HasVolume(spec, mount.Name, isOnSQL) {
				findings = append(findings, refusal(subject, "the built-in engine's pods have no volume %s.", mount.Name))
			}
		}
	}
	for subject, commandLine := range commandLines(spec.Spec) {
		for _, file := range kamajisOwnFiles(usersMounts(spec.Spec)[subject]) {
			if strings.Contains(commandLine, file) {
				findings = append(findings, refusal(subject, "the built-in engine's pods have no %s.", file))
			}
		}
	}
	return findings
}

// checkHostPaths refuses a host path in one of Hangar's containers, until the spec says which user they run as. Whose its files are cannot be seen from here.
func checkHostPaths(spec v1alpha2.Settings) (findings Findings) {
	if pod := spec.Deployment.PodSecurityContext; pod != nil && pod.RunAsUser != nil {
		return nil
	}
	isHostPath := map[string]bool{}
	for _, volume := range spec.Deployment.ExtraVolumes {
		isHostPath[volume.Name] = volume.HostPath != nil
	}
	for subject, mounts := range componentMounts(spec) {
		for _, mount := range mounts {
			if isHostPath[mount.Name] {
				findings = append(findings, refusal(subject, "the volume %s is a host path, and the container would no longer run as root. "+
					"Set spec.deployment.podSecurityContext.runAsUser to a user who may use its files, such as 0.", mount.Name))
			}
		}
	}
	return findings
}

// commandLines has the user's arguments for each container as one text, by their paths in the spec.
func commandLines(spec v1alpha2.Settings) map[string]string {
	lines := map[string]string{
		apiServerArgs:                      strings.Join(spec.APIServer.ExtraArgs, " "),
		"spec.controllerManager.extraArgs": strings.Join(spec.ControllerManager.ExtraArgs, " "),
	}
	for subject, container := range sidecars(spec) {
		lines[subject] = strings.Join(slices.Concat(container.Command, container.Args), " ")
	}
	return lines
}

// kamajisOwnFiles are the paths at which a container with those mounts has the files of Kamaji's keys that Hangar's pods lack.
func kamajisOwnFiles(mounts []corev1.VolumeMount) (files []string) {
	folders := []string{"/etc/kubernetes/pki"}
	for _, mount := range mounts {
		if mount.Name == "etc-kubernetes-pki" {
			folders = append(folders, mount.MountPath)
		}
	}
	for _, folder := range folders {
		files = append(files, path.Join(folder, "front-proxy-ca.key"), path.Join(folder, "etcd")+"/")
	}
	return files
}

// checkPorts refuses what counts on the pods to listen at the Service's ports, as Kamaji's do.
func checkPorts(spec *plane.Plane) (findings Findings) {
	inPod := map[int32]int32{spec.APIPort: plane.APIServerPort}
	if tunnel := spec.Spec.Addons.Konnectivity; tunnel != nil {
		inPod[tunnel.Server.Port] = plane.KonnectivityPort
	}
	maps.DeleteFunc(inPod, func(was, will int32) bool { return was == will })
	for _, port := range spec.Spec.Network.AdditionalServicePorts {
		if will, isMoved := inPod[port.TargetPort.IntVal]; isMoved {
			findings = append(findings, refusal("spec.network.additionalServicePorts["+port.Name+"]", "the pods will listen on %d in place of %d. Make that its targetPort.", will, port.TargetPort.IntVal))
		}
	}
	if spec.APIPort != plane.APIServerPort {
		for subject := range sidecars(spec.Spec) {
			findings = append(findings, note(subject, "in the pod, the API server will listen on %d in place of %d.", plane.APIServerPort, spec.APIPort))
		}
	}
	return findings
}

// noteDefaults tells where the spec leaves to the engine what the two decide differently.
func noteDefaults(spec *plane.Plane) (findings Findings) {
	wanted, extra := spec.Spec, spec.Spec.APIServer.ExtraArgs
	hasNodeRestriction := slices.Contains(wanted.AdmissionControllers, "NodeRestriction")
	if !hasNodeRestriction && !args.Lists(extra, "disable-admission-plugins", "NodeRestriction") {
		findings = append(findings, note("spec.admissionControllers", "NodeRestriction is turned on, so a kubelet can change only its own Node and pods."))
	}
	if tunnel := wanted.Addons.Konnectivity; tunnel != nil && tunnel.Agent.HostNetwork == nil {
		findings = append(findings, note("spec.addons.konnectivity.agent.hostNetwork", "the agents move to the host's network, unless it is false."))
	}
	if dns := wanted.Addons.CoreDNS; dns != nil && dns.ImageTag == "" {
		findings = append(findings, note("spec.addons.coreDNS.imageTag", "CoreDNS is rolled to %s, which may be older than Kamaji's, unless it names another.", spec.Images.CoreDNS))
	}
	if workload.HasOwnEncryption(wanted) {
		findings = append(findings, note(apiServerArgs, "the data stays under your --encryption-provider-config. With aesgcm or KMS, spec.dataStoreSchema must keep its prefix."))
	}
	if wanted.Deployment.ServiceAccountName == "" {
		for subject := range sidecars(wanted) {
			findings = append(findings, note(subject, "it gets no service account token, unless spec.deployment.serviceAccountName is set."))
		}
	}
	return append(findings, noteEgress(wanted)...)
}

// noteEgress tells of what the pods may call, and the NetworkPolicy could cut them off from.
func noteEgress(spec v1alpha2.Settings) (findings Findings) {
	if spec.NetworkPolicy.Disabled || len(spec.NetworkPolicy.ExtraEgress) > 0 {
		return nil
	}
	const policy = "the pods get a NetworkPolicy that closes private addresses. If %s calls one, add it to spec.networkPolicy.extraEgress."
	for _, flag := range callingFlags {
		if args.Value(spec.APIServer.ExtraArgs, flag) != "" {
			findings = append(findings, note(apiServerArgs, policy, "--"+flag))
		}
	}
	for subject := range sidecars(spec) {
		findings = append(findings, note(subject, policy, "this container"))
	}
	if spec.Addons.Konnectivity == nil {
		findings = append(findings, note("spec.addons.konnectivity", policy, "the API server, to reach a webhook or a Node without a Machine,"))
	}
	return findings
}
