package workload

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/plane"
)

// An output is a file that one of the user's flags has a program write. The containers' roots are read-only, so it needs a volume.
type output struct {
	container string
	flag      string
	// file is the flag's value. For a flag that names a folder, it is a file in that.
	file string
	// volume is the name of the emptyDir that Hangar adds, unless the user has mounted something to write in.
	volume string
	// mounts are the container's other mounts.
	mounts []corev1.VolumeMount
	field  *field.Path
}

// outputs lists those that the user has asked for.
func outputs(p *plane.Plane) (all []output) {
	api := p.Spec.APIServer
	apiMounts := append([]corev1.VolumeMount{readOnly(apiServerPKIVolume, pkiDir)}, api.ExtraVolumeMounts...)
	for _, o := range []output{{flag: "audit-log-path", volume: "hangar-audit-log"}, {flag: "debug-socket-path", volume: "hangar-debug-socket"}} {
		o.container, o.mounts, o.field = plane.APIServerContainer, apiMounts, apiServerArgsPath
		o.file = args.Value(api.ExtraArgs, o.flag)
		all = append(all, o)
	}
	if tunnel := p.Spec.Addons.Konnectivity; tunnel != nil {
		o := output{
			container: tunnelContainer, flag: "log-file", volume: "hangar-tunnel-log", mounts: []corev1.VolumeMount{tunnelMount()},
			field: field.NewPath("spec", "addons", "konnectivity", "server", "extraArgs"),
		}
		o.file = args.Value(tunnel.Server.ExtraArgs, o.flag)
		if dir := args.Value(tunnel.Server.ExtraArgs, "log-dir"); dir != "" && o.file == "" {
			o.flag, o.file = "log-dir", path.Join(dir, "log")
		}
		all = append(all, o)
	}
	return slices.DeleteFunc(all, func(o output) bool { return o.file == "" || o.file == "-" || isWithin(o.file, "/dev") })
}

// isWritable says whether the file lies in a mount that can be written.
func (o output) isWritable(p *plane.Plane) bool {
	mount, isMounted := mountOf(o.mounts, o.file)
	return isMounted && !mount.ReadOnly && !holdsObjects(usersVolume(p, mount.Name))
}

// canHaveVolume says whether a volume can be mounted at the file's folder.
func (o output) canHaveVolume() bool {
	dir := path.Dir(o.file)
	mount, isMounted := mountOf(o.mounts, o.file)
	isTaken := isMounted && isWithin(mount.MountPath, dir)
	return path.IsAbs(o.file) && dir != "/" && !isTaken
}

func checkOutputs(p *plane.Plane) (problems field.ErrorList) {
	for _, o := range outputs(p) {
		if !o.isWritable(p) && !o.canHaveVolume() {
			problems = append(problems, field.Invalid(o.field, "--"+o.flag, "names a place that is read-only: give an absolute path in a folder of its own, such as /var/log/kubernetes"))
		}
	}
	return problems
}

// outputMounts gives a container an emptyDir for each folder that it is to write in.
func outputMounts(p *plane.Plane, container string) (mounts []corev1.VolumeMount) {
	for _, o := range outputs(p) {
		dir := path.Dir(o.file)
		isShared := slices.ContainsFunc(mounts, func(mount corev1.VolumeMount) bool { return mount.MountPath == dir })
		if o.container == container && !o.isWritable(p) && !isShared {
			mounts = append(mounts, corev1.VolumeMount{Name: o.volume, MountPath: dir})
		}
	}
	return mounts
}
