package testenv

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/datastore/kine"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Container finds one of a pod's containers or init containers. It is empty if there is none of that name.
func Container(pod corev1.PodSpec, name string) corev1.Container {
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		if container.Name == name {
			return container
		}
	}
	return corev1.Container{}
}

// Container is the one of that name in the Deployment's template.
func (t *Tenant) Container(name string) corev1.Container {
	t.T.Helper()
	return Container(t.Deployment().Spec.Template.Spec, name)
}

func (t *Tenant) runContainer(spec corev1.PodSpec, name string, overrides ...string) {
	t.T.Helper()
	container, dir := Container(spec, name), t.pod.dir
	replacements := []string{"$$", "$", "$(POD_IP)", "192.0.2.99", "unix:///uds/", "unix://" + dir + "/socket-"}
	if t.store != nil {
		replacements = append(replacements, defaultStore.Address().URL(), fmt.Sprint("https://127.0.0.1:", t.store.port))
	}
	for _, mount := range container.VolumeMounts {
		volume := spec.Volumes[slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		target := filepath.Join(dir, name, mount.Name)
		replacements = append(replacements, "="+mount.MountPath+"/", "="+target+"/")
		t.Expect(WriteFiles(target, t.filesOf(volume))).To(gomega.Succeed())
	}
	var arguments []string
	for _, argument := range container.Args {
		arguments = append(arguments, strings.NewReplacer(replacements...).Replace(argument))
	}
	command := slices.Concat([]string{filepath.Join(t.programs, name)}, arguments, overrides, []string{"--bind-address=127.0.0.1"})
	if name == kine.Name {
		program, err := toolbox.Kine.Path(t.T.Context())
		t.Expect(err).NotTo(gomega.HaveOccurred())
		variable := container.Env[0]
		source := variable.ValueFrom.SecretKeyRef
		command = append([]string{"env", variable.Name + "=" + string(t.Secret(source.Name).Data[source.Key]), program}, arguments...)
	}
	process, err := Start(dir, command[0], command[1:]...)
	t.Expect(err).NotTo(gomega.HaveOccurred())
	t.pod.processes = append(t.pod.processes, process)
}

func (t *Tenant) filesOf(volume corev1.Volume) pki.Files {
	files := pki.Files{}
	if source := volume.Secret; source != nil {
		for key, content := range t.Secret(source.SecretName).Data {
			if len(source.Items) == 0 || slices.ContainsFunc(source.Items, func(item corev1.KeyToPath) bool { return item.Key == key }) {
				files[key] = bytes.ReplaceAll(content, fmt.Append(nil, "127.0.0.1:", plane.APIServerPort), fmt.Append(nil, "127.0.0.1:", t.pod.port))
			}
		}
	}
	return files
}
