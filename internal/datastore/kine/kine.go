// Package kine runs kine, which serves etcd's API from an SQL database: beside an API server, or as a pod of Hangar's own.
package kine

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/podspec"
)

// Name is the container's, and the program's.
const Name = "kine"

// Flags are for a kine that has the connection's files in that folder.
func Flags(connection datastore.Connection, dir, listen string) args.Flags {
	flags := args.Flags{
		args.Fixed("listen-address", listen),
		args.Only("endpoint"), // it holds the password, so it comes from the environment
		args.Only("skip-verify", "false"),
		args.Default("metrics-bind-address", "0"),
		// kine's own default has no limit, and tenants share the server's connections.
		args.Default("datastore-max-open-connections", "10"),
		args.Default("datastore-max-idle-connections", "3"),
	}
	for _, file := range [][2]string{{"ca-file", datastore.CAFile}, {"cert-file", datastore.ClientPair + ".crt"}, {"key-file", datastore.ClientPair + ".key"}} {
		if len(connection.Files[file[1]]) > 0 {
			flags = append(flags, args.Fixed(file[0], dir+"/"+file[1]))
		} else {
			flags = append(flags, args.Only(file[0]))
		}
	}
	return flags
}

// Container runs kine on the connection whose files are in that Secret.
func Container(image, secret string, arguments []string, resources corev1.ResourceRequirements) corev1.Container {
	return corev1.Container{
		Name: Name, Image: image, Args: arguments,
		Env: []corev1.EnvVar{{Name: "KINE_ENDPOINT", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
			LocalObjectReference: corev1.LocalObjectReference{Name: secret}, Key: datastore.KineFile,
		}}}},
		Resources:                podspec.Resources(resources, "10m", "64Mi"),
		SecurityContext:          podspec.Confined(),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}
