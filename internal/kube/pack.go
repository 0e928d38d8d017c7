package kube

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// packedAnnotation exists only in the cache. It is no valid key, so no real object can have it.
const packedAnnotation = "packed content"

type protobuf interface {
	client.Object
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
	Reset()
}

var (
	packer = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(64<<10), zstd.WithLowerEncoderMem(true))
	})
	unpacker = sync.OnceValues(func() (*zstd.Decoder, error) { return zstd.NewReader(nil, zstd.WithDecoderLowmem(true)) })
)

// pack leaves an object its metadata, and keeps the rest compressed. Secrets and Deployments are most of a fleet's cache,
// and repeat themselves. They must be read through Unpacking.
func pack(item any) (any, error) {
	object, ok := item.(protobuf)
	if !ok || object.GetAnnotations()[packedAnnotation] != "" {
		return item, nil
	}
	object.SetManagedFields(nil)
	content, err := object.Marshal()
	encoder, encoderErr := packer()
	if err = errors.Join(err, encoderErr); err != nil {
		return nil, fmt.Errorf("packing %s: %w", object.GetName(), err)
	}
	stub := blank(object)
	stub.SetNamespace(object.GetNamespace())
	stub.SetName(object.GetName())
	stub.SetResourceVersion(object.GetResourceVersion())
	stub.SetCreationTimestamp(object.GetCreationTimestamp())
	stub.SetLabels(object.GetLabels())
	stub.SetAnnotations(map[string]string{packedAnnotation: string(encoder.EncodeAll(content, nil))})
	return stub, nil
}

// Unpacking gives whole objects from a cache that OwnObjectsOnly has set up. A list gives only their names, labels and age.
func Unpacking(cached client.Client) client.Client { return unpacking{cached} }

type unpacking struct{ client.Client }

func (u unpacking) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	err := u.Client.Get(ctx, key, into, options...)
	object, ok := into.(protobuf)
	if err != nil || !ok || into.GetAnnotations()[packedAnnotation] == "" {
		return err
	}
	decoder, err := unpacker()
	if err != nil {
		return err
	}
	content, err := decoder.DecodeAll([]byte(into.GetAnnotations()[packedAnnotation]), nil)
	if err != nil {
		return fmt.Errorf("unpacking %s: %w", key.Name, err)
	}
	object.Reset()
	return object.Unmarshal(content)
}
