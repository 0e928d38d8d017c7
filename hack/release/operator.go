package release

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// operatorManifest has cluster-api-operator install a release from a ConfigMap. The components are compressed, since they are larger than one.
const operatorManifest = `apiVersion: v1
kind: Namespace
metadata:
  name: hangar-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hangar-%[4]s
  namespace: hangar-system
  labels:
    provider-components: hangar
    provider.cluster.x-k8s.io/version: %[1]s
  annotations:
    provider.cluster.x-k8s.io/compressed: "true"
data:
  metadata: %[2]s
binaryData:
  components: %[3]s
---
apiVersion: operator.cluster.x-k8s.io/v1alpha2
kind: ControlPlaneProvider
metadata:
  name: hangar
  namespace: hangar-system
spec:
  version: %[1]s
  fetchConfig:
    selector:
      matchLabels:
        provider-components: hangar
`

// ForOperator is the manifest that has cluster-api-operator install the release.
func (r Release) ForOperator() string { return filepath.Join(r.Dir, "cluster-api-operator.yaml") }

func (r Release) writeForOperator(components, metadata []byte) error {
	var compressed bytes.Buffer
	compressor := gzip.NewWriter(&compressed)
	_, writeErr := compressor.Write(components)
	quoted, quoteErr := json.Marshal(string(metadata))
	if err := errors.Join(writeErr, quoteErr, compressor.Close()); err != nil {
		return err
	}
	encoded := base64.StdEncoding.EncodeToString(compressed.Bytes())
	return os.WriteFile(r.ForOperator(), fmt.Appendf(nil, operatorManifest, r.Version, quoted, encoded, strings.ToLower(r.Version)), 0o644)
}
