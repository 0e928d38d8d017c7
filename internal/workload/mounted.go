package workload

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file finds what the pods take from the user's Secrets and ConfigMaps as they start. A change to that needs new pods.

// A Source is a Secret or a ConfigMap of the user's. One of the two names is set.
type Source struct{ Secret, ConfigMap string }

func (s Source) String() string {
	if s.Secret != "" {
		return "Secret " + s.Secret
	}
	return "ConfigMap " + s.ConfigMap
}

// Content is what a Source holds.
type Content struct {
	// Entries are nil if it does not exist.
	Entries map[string][]byte
	// IsReloaded is true if the user says that its readers follow it by themselves.
	IsReloaded bool
}

// ContentOfSecret takes nil for one that does not exist.
func ContentOfSecret(secret *corev1.Secret) Content {
	if secret == nil {
		return Content{}
	}
	return contentOf(secret.ObjectMeta, secret.Data, nil)
}

// ContentOfConfigMap takes nil for one that does not exist.
func ContentOfConfigMap(configMap *corev1.ConfigMap) Content {
	if configMap == nil {
		return Content{}
	}
	return contentOf(configMap.ObjectMeta, configMap.BinaryData, configMap.Data)
}

func contentOf(meta metav1.ObjectMeta, binary map[string][]byte, texts map[string]string) Content {
	entries := map[string][]byte{}
	maps.Copy(entries, binary)
	for key, text := range texts {
		entries[key] = []byte(text)
	}
	return Content{Entries: entries, IsReloaded: metav1.HasAnnotation(meta, v1alpha2.ReloadedAnnotation)}
}

// A Use is what one container takes from a Source.
type Use struct {
	Source
	// keys are those that it gets. It gets all if there are none.
	keys []string
	// needed are the keys without which no pod starts, unless the Source is optional.
	needed     []string
	isOptional bool
	// reloaded are the flags that name a file which the program reads again by itself, by the file's key.
	reloaded map[string]string
}

// ReadAtStart gives what the container takes from those entries of the Source, and would not read again.
func (u Use) ReadAtStart(entries map[string][]byte) (parts [][]byte) {
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		flag, isReloaded := u.reloaded[key]
		switch {
		case len(u.keys) > 0 && !slices.Contains(u.keys, key):
		case flag == authenticationFlag:
			parts = append(parts, []byte(key), anonymousPart(entries[key])) // the API server reloads all but that
		case !isReloaded:
			parts = append(parts, []byte(key), entries[key])
		}
	}
	return parts
}

// Uses lists them for every container of the pods. Nothing tells whether one of the user's own reloads a file, so it counts as if it did not.
func Uses(p *plane.Plane) []Use {
	volumes := p.Spec.Deployment.ExtraVolumes
	api, manager, scheduler := p.Spec.APIServer, p.Spec.ControllerManager, p.Spec.Scheduler
	uses := slices.Concat(
		usesOf(api.ExtraVolumeMounts, volumes, reloadedFiles(api.ExtraArgs, apiServerReloads(api.ExtraArgs))),
		usesOf(manager.ExtraVolumeMounts, volumes, reloadedFiles(manager.ExtraArgs, everyProgramReloads)),
		usesOf(scheduler.ExtraVolumeMounts, volumes, reloadedFiles(scheduler.ExtraArgs, everyProgramReloads)))
	for _, container := range slices.Concat(p.Spec.Deployment.ExtraInitContainers, p.Spec.Deployment.ExtraContainers) {
		uses = slices.Concat(uses, usesOf(container.VolumeMounts, volumes, nil), usesInEnvironment(container))
	}
	return slices.DeleteFunc(uses, func(use Use) bool { return use.Source == Source{} }) // Kubernetes refuses the Deployment for one without a name
}

// UsesOfPod lists them for any pod.
func UsesOfPod(pod corev1.PodSpec) (uses []Use) {
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		uses = slices.Concat(uses, usesOf(container.VolumeMounts, pod.Volumes, nil), usesInEnvironment(container))
	}
	return uses
}

// TakesOnly says whether the container gets no other keys than those.
func (u Use) TakesOnly(keys ...string) bool {
	return len(u.keys) > 0 && sets.New(keys...).HasAll(u.keys...)
}

// everyProgramReloads are the flags whose files all of Kubernetes' programs watch.
var everyProgramReloads = []string{"tls-cert-file", "tls-private-key-file", "tls-sni-cert-key", "client-ca-file", "requestheader-client-ca-file"}

func apiServerReloads(extra []string) []string {
	flags := slices.Concat(everyProgramReloads, []string{authenticationFlag, "authorization-config"})
	if isOn, _ := strconv.ParseBool(args.Value(extra, encryptionFlag+"-automatic-reload")); isOn {
		return append(flags, encryptionFlag)
	}
	return flags
}

// reloadedFiles gives the flag that names each file.
func reloadedFiles(extra, flags []string) map[string]string {
	files := map[string]string{}
	for _, flag := range flags {
		for _, value := range args.Values(extra, flag) {
			pair, _, _ := strings.Cut(value, ":") // --tls-sni-cert-key is a certificate, a key and names
			for file := range strings.SplitSeq(pair, ",") {
				files[path.Clean(file)] = flag
			}
		}
	}
	return files
}

func usesOf(mounts []corev1.VolumeMount, volumes []corev1.Volume, reloadedFiles map[string]string) (uses []Use) {
	for _, mount := range mounts {
		for _, part := range partsOf(volumeNamed(volumes, mount.Name)) {
			use := Use{Source: part.Source, keys: keysOf(part.itemsAt(mount.SubPath)), needed: keysOf(part.items), isOptional: part.isOptional, reloaded: map[string]string{}}
			if mount.SubPath != "" && len(use.keys) == 0 {
				continue
			}
			for file, flag := range reloadedFiles {
				// The kubelet never updates what is mounted with a subPath.
				if holder, _ := mountOf(mounts, file); holder.MountPath == mount.MountPath && mount.SubPath == "" {
					for _, item := range part.itemsAt(belowMount(file, mount)) {
						use.reloaded[item.Key] = flag
					}
				}
			}
			uses = append(uses, use)
		}
	}
	return uses
}

func keysOf(items []corev1.KeyToPath) (keys []string) {
	for _, item := range items {
		keys = append(keys, item.Key)
	}
	return keys
}

func usesInEnvironment(container corev1.Container) (uses []Use) {
	for _, from := range container.EnvFrom {
		if ref := from.SecretRef; ref != nil {
			uses = append(uses, Use{Source: Source{Secret: ref.Name}, isOptional: ptr.Deref(ref.Optional, false)})
		}
		if ref := from.ConfigMapRef; ref != nil {
			uses = append(uses, Use{Source: Source{ConfigMap: ref.Name}, isOptional: ptr.Deref(ref.Optional, false)})
		}
	}
	for _, variable := range container.Env {
		from := ptr.Deref(variable.ValueFrom, corev1.EnvVarSource{})
		if ref := from.SecretKeyRef; ref != nil {
			uses = append(uses, Use{Source: Source{Secret: ref.Name}, keys: []string{ref.Key}, needed: []string{ref.Key}, isOptional: ptr.Deref(ref.Optional, false)})
		}
		if ref := from.ConfigMapKeyRef; ref != nil {
			uses = append(uses, Use{Source: Source{ConfigMap: ref.Name}, keys: []string{ref.Key}, needed: []string{ref.Key}, isOptional: ptr.Deref(ref.Optional, false)})
		}
	}
	return uses
}

// Lack says what the kubelet would miss among those entries, which are nil if the Source does not exist. It is empty if the container can start.
func (u Use) Lack(entries map[string][]byte) string {
	if u.isOptional {
		return ""
	}
	if entries == nil {
		return u.String() + " does not exist"
	}
	for _, key := range u.needed {
		if _, exists := entries[key]; !exists {
			return "The key " + key + " of " + u.String() + " does not exist"
		}
	}
	return ""
}

// checkSources bounds the watches that one control plane costs.
func checkSources(p *plane.Plane) field.ErrorList {
	const mostSources = 64
	sources := sets.New[Source]()
	for _, use := range Uses(p) {
		sources.Insert(use.Source)
	}
	if sources.Len() > mostSources {
		return field.ErrorList{field.Forbidden(field.NewPath("spec", "deployment"), fmt.Sprintf("its containers may use at most %d Secrets and ConfigMaps", mostSources))}
	}
	return nil
}
