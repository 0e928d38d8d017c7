package validate

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/config/crd"
)

// This file does what the API server does with a new object, with that server's own libraries.

// A kind is one of Hangar's CRDs, ready for use. All its versions have one schema.
type kind struct {
	name, group  string
	apiVersions  []string
	isNamespaced bool

	structure *schema.Structural
	values    validation.SchemaValidator
	rules     *cel.Validator
}

func loadKinds() (kinds []kind, err error) {
	files, err := fs.Glob(crd.Files, "bases/*.yaml")
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		loaded, err := loadKind(file)
		if err != nil {
			return nil, fmt.Errorf("reading the CRD %s: %w", file, err)
		}
		kinds = append(kinds, loaded)
	}
	return kinds, nil
}

func loadKind(file string) (kind, error) {
	text, err := crd.Files.ReadFile(file)
	if err != nil {
		return kind{}, err
	}
	var definition apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(text, &definition); err != nil {
		return kind{}, err
	}
	spec := definition.Spec
	k := kind{name: spec.Names.Kind, group: spec.Group, isNamespaced: spec.Scope == apiextensionsv1.NamespaceScoped}
	for _, version := range spec.Versions {
		k.apiVersions = append(k.apiVersions, spec.Group+"/"+version.Name)
	}
	var root apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(spec.Versions[0].Schema.OpenAPIV3Schema, &root, nil); err != nil {
		return kind{}, err
	}
	k.structure, err = schema.NewStructural(&root)
	if err != nil {
		return kind{}, err
	}
	k.rules = cel.NewValidator(k.structure, true, celconfig.PerCallLimit)
	k.values, _, err = validation.NewSchemaValidator(&root)
	return k, err
}

// isMeantBy says whether the object is of this kind, or would be but for a slip in its kind or its apiVersion.
// Other projects have a Backup and a DataStore too.
func (k kind) isMeantBy(object *unstructured.Unstructured) bool {
	isNameOurs := strings.HasPrefix(k.name, "Kamaji")
	isInGroup := strings.EqualFold(object.GroupVersionKind().Group, k.group)
	return strings.EqualFold(strings.TrimSpace(object.GetKind()), k.name) && (isNameOurs || isInGroup)
}

// admit gives the object its defaults, and returns what the API server would refuse in it.
func (k kind) admit(object *unstructured.Unstructured) field.ErrorList {
	if object.GetKind() != k.name {
		return field.ErrorList{field.NotSupported(field.NewPath("kind"), object.GetKind(), []string{k.name})}
	}
	if !slices.Contains(k.apiVersions, object.GetAPIVersion()) {
		return field.ErrorList{field.NotSupported(field.NewPath("apiVersion"), object.GetAPIVersion(), k.apiVersions)}
	}
	content := object.Object
	problems := k.checkMetadata(content)
	for _, path := range pruning.PruneWithOptions(content, k.structure, true, schema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true}) {
		problems = append(problems, unknownField(path))
	}
	delete(content, "status") // a new object's is dropped
	defaulting.PruneNonNullableNullsWithoutDefaults(content, k.structure)
	defaulting.Default(content, k.structure)

	problems = append(problems, validation.ValidateCustomResource(nil, content, k.values)...)
	problems = append(problems, listtype.ValidateListSetsAndMaps(nil, k.structure, content)...)
	if len(problems) > 0 { // the rules take the types for granted
		return problems
	}
	problems, _ = k.rules.Validate(context.Background(), nil, k.structure, content, nil, celconfig.RuntimeCELCostBudget)
	return problems
}

func (k kind) checkMetadata(content map[string]any) (problems field.ErrorList) {
	path := field.NewPath("metadata")
	metadata, isThere, unknown, err := objectmeta.GetObjectMetaWithOptions(content, objectmeta.ObjectMetaOptions{ReturnUnknownFieldPaths: true})
	if err != nil {
		return field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	if !isThere {
		metadata = &metav1.ObjectMeta{}
	}
	for _, path := range unknown {
		problems = append(problems, unknownField(path))
	}
	return append(problems, apivalidation.ValidateObjectMeta(metadata, k.isNamespaced, apivalidation.NameIsDNSSubdomain, path)...)
}

func unknownField(path string) *field.Error {
	return &field.Error{Type: field.ErrorTypeForbidden, Field: path, Detail: "unknown field"}
}
