package tenant

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kubeletv1beta1 "k8s.io/kubelet/config/v1beta1"
	strictjson "sigs.k8s.io/json"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// kubeletConfig holds only three settings that every supported version knows, and the user's. A defaulted struct
// from a library would hold the fields of the library's version, which an older kubelet refuses.
func kubeletConfig(p *plane.Plane) (json.RawMessage, field.ErrorList) {
	path := field.NewPath("spec", "kubelet", "configurationJSONPatches")
	config, err := json.Marshal(struct {
		metav1.TypeMeta `json:",inline"`
		ClusterDNS      []string `json:"clusterDNS"`
		ClusterDomain   string   `json:"clusterDomain"`
		CgroupDriver    string   `json:"cgroupDriver"`
	}{metav1.TypeMeta{APIVersion: "kubelet.config.k8s.io/v1beta1", Kind: "KubeletConfiguration"}, plane.Strings(p.Network.DNS), p.Network.Domain, p.Spec.Kubelet.CGroupFS})
	if err != nil {
		return nil, field.ErrorList{field.InternalError(path, err)}
	}
	for i, patch := range p.Spec.Kubelet.ConfigurationJSONPatches {
		config, err = patchKubelet(config, patch)
		if err != nil {
			return nil, field.ErrorList{field.Invalid(path.Index(i), patch.Op+" "+patch.Path, err.Error())}
		}
	}
	return config, nil
}

// patchKubelet lets a patch replace or remove a setting that the kubelet would default, as Kamaji does.
func patchKubelet(config []byte, patch v1alpha2.JSONPatch) ([]byte, error) {
	apply := func(patch v1alpha2.JSONPatch) ([]byte, error) {
		text, err := json.Marshal([]v1alpha2.JSONPatch{patch})
		if err != nil {
			return nil, err
		}
		operations, err := jsonpatch.DecodePatch(text)
		if err != nil {
			return nil, err
		}
		options := jsonpatch.NewApplyOptions()
		options.EnsurePathExistsOnAdd, options.AllowMissingPathOnRemove, options.AccumulatedCopySizeLimit = true, true, 1<<16
		return operations.ApplyWithOptions(config, options)
	}
	if !settingPath.MatchString(patch.Path) {
		return nil, errors.New("the path must name a setting, such as /maxPods")
	}
	patched, err := apply(patch)
	if patch.Op == "replace" && err != nil {
		patch.Op = "add"
		patched, err = apply(patch)
	}
	if err != nil {
		return nil, err
	}
	unknown, err := strictjson.UnmarshalStrict(patched, &kubeletv1beta1.KubeletConfiguration{})
	err = errors.Join(append(unknown, err)...)
	if err != nil {
		return nil, fmt.Errorf("the result is not a KubeletConfiguration: %w", err)
	}
	return patched, nil
}

// settingPath keeps a list's index small, since the library makes every item up to it.
var settingPath = regexp.MustCompile(`^(/([^/\d+-][^/]*|\d{1,3}|-))+$`)
