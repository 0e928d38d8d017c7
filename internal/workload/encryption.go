package workload

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file tells whether stored values stay readable when the user's --encryption-provider-config comes or goes.

const (
	encryptionFlag = "encryption-provider-config"
	// HangarsEncryptionEntry is where the pods' Secret has Hangar's configuration.
	HangarsEncryptionEntry = encryptionFile
)

// EncryptionFile is the path in the spec's --encryption-provider-config. It is empty without that flag.
func EncryptionFile(spec v1alpha2.Settings) string {
	return args.Value(spec.APIServer.ExtraArgs, encryptionFlag)
}

// HasOwnEncryption says whether the user's own configuration encrypts the cluster's data, in place of Hangar's keys.
func HasOwnEncryption(spec v1alpha2.Settings) bool {
	file := EncryptionFile(spec)
	return file != "" && file != pkiFile(encryptionFile)
}

// HasSameEncryptionFile says whether API servers with those arguments, mounts and volumes read the configuration that the spec names.
func HasSameEncryptionFile(p *plane.Plane, arguments []string, mounts []corev1.VolumeMount, volumes []corev1.Volume) bool {
	file := args.Value(arguments, encryptionFlag)
	return file == EncryptionFile(p.Spec) && slices.Equal(entriesOf(file, mounts, volumes), entriesOfFlag(p, encryptionFlag))
}

// WantedEncryption says whose configuration the spec asks for, and for the user's, the entries that it may come from.
func WantedEncryption(p *plane.Plane) (plane.Encryption, []Entry) {
	if !HasOwnEncryption(p.Spec) {
		return plane.HangarsEncryption, nil
	}
	return plane.OwnEncryption, entriesOfFlag(p, encryptionFlag)
}

// DeployedEncryption is WantedEncryption for a Deployment.
func DeployedEncryption(deployment *appsv1.Deployment) (plane.Encryption, []Entry) {
	pod := deployment.Spec.Template.Spec
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		file := args.Value(container.Args, encryptionFlag)
		if container.Name == plane.APIServerContainer && file != pkiFile(encryptionFile) {
			return plane.OwnEncryption, entriesOf(file, container.VolumeMounts, pod.Volumes)
		}
	}
	return plane.HangarsEncryption, nil
}

// parseEncryption gives no resources for a file that cannot be read.
func parseEncryption(file []byte) []apiserverv1.ResourceConfiguration {
	var config apiserverv1.EncryptionConfiguration
	if yaml.Unmarshal(pki.WithoutBOM(file), &config) != nil {
		return nil
	}
	return config.Resources
}

// isKey says whether an entry of a secretbox provider is that key of Hangar's.
func isKey(entry apiserverv1.Key, key []byte) bool {
	secret, err := base64.StdEncoding.DecodeString(entry.Secret)
	return err == nil && entry.Name == atrest.KeyName(key) && bytes.Equal(secret, key)
}

// EncryptionKeysIn gives the keys of Hangar's own configuration.
func EncryptionKeysIn(file []byte) (keys [][]byte) {
	for _, entry := range readersOfSecrets(file) {
		if key, err := base64.StdEncoding.DecodeString(entry.Secret); err == nil && len(key) == atrest.KeySize {
			keys = append(keys, key)
		}
	}
	return keys
}

// readersOfSecrets are the secretbox keys that a configuration reads Secrets with.
func readersOfSecrets(file []byte) (readers []apiserverv1.Key) {
	for _, resource := range parseEncryption(file) {
		coversSecrets := slices.ContainsFunc(resource.Resources, func(name string) bool { return name == "secrets" || name == "*." || name == "*.*" })
		for _, provider := range resource.Providers {
			if coversSecrets && provider.Secretbox != nil {
				readers = append(readers, provider.Secretbox.Keys...)
			}
		}
	}
	return readers
}

// ReadsWith says whether a configuration reads the Secrets that any of those keys has encrypted.
func ReadsWith(file []byte, keys [][]byte) bool {
	readers := readersOfSecrets(file)
	return !slices.ContainsFunc(keys, func(key []byte) bool {
		return !slices.ContainsFunc(readers, func(entry apiserverv1.Key) bool { return isKey(entry, key) })
	})
}

// WritesForOthers says whether a configuration writes values that Hangar's could not read.
func WritesForOthers(file []byte, keys [][]byte) bool {
	return slices.ContainsFunc(parseEncryption(file), func(resource apiserverv1.ResourceConfiguration) bool {
		if len(resource.Providers) == 0 || resource.Providers[0].Identity != nil {
			return false
		}
		box := resource.Providers[0].Secretbox
		isHangars := box != nil && len(box.Keys) > 0 && slices.ContainsFunc(keys, func(key []byte) bool { return isKey(box.Keys[0], key) })
		return !isHangars || !slices.Equal(resource.Resources, []string{"secrets"})
	})
}

// IsReadable says whether Hangar's configuration reads a stored value: one in plain text, or a Secret under one of its keys.
func IsReadable(record datastore.Record, keys [][]byte) bool {
	if !bytes.HasPrefix(record.Value, []byte(atrest.EncryptedPrefix)) {
		return true
	}
	return strings.HasPrefix(record.Key, atrest.SecretsPrefix) && slices.ContainsFunc(keys, func(key []byte) bool {
		return bytes.HasPrefix(record.Value, atrest.Header(key))
	})
}
