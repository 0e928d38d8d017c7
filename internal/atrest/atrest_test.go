package atrest_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"

	"github.com/hangar-capi/hangar/internal/atrest"
)

// asAPIServer is Kubernetes' own code for one key.
func asAPIServer(key []byte) value.Transformer {
	return value.NewPrefixTransformers(nil, value.PrefixTransformer{Prefix: atrest.Header(key), Transformer: secretbox.NewSecretboxTransformer([32]byte(key))})
}

func TestTheAPIServerReadsWhatIsRewrittenAndAllElseStays(t *testing.T) {
	g, source := NewWithT(t), rand.NewChaCha8([32]byte{1})
	random := func(size int) []byte {
		content := make([]byte, size)
		_, _ = source.Read(content) // it never fails
		return content
	}
	first, second, present, foreign := random(32), random(32), random(32), random(32)
	rewriter := atrest.NewRewriter([][]byte{first, present, second}, present)
	store := func(key, plain []byte) []byte {
		stored, err := asAPIServer(key).TransformToStorage(t.Context(), plain, nil)
		g.Expect(err).NotTo(HaveOccurred())
		return stored
	}
	for size := 1; size < 300; size++ {
		plain := random(size)
		for _, key := range [][]byte{first, second} {
			rewritten, isChanged := rewriter.Rewrite(store(key, plain))
			g.Expect(isChanged).To(BeTrue())
			read, _, err := asAPIServer(present).TransformFromStorage(t.Context(), rewritten, nil)
			g.Expect(read, err).To(Equal(plain))
		}
		whole := store(first, plain)
		altered := bytes.Clone(whole)
		altered[len(altered)-size] ^= 1
		for _, other := range [][]byte{plain, store(present, plain), store(foreign, plain), altered, whole[:size%len(whole)]} {
			kept, isChanged := rewriter.Rewrite(other)
			g.Expect(isChanged).To(BeFalse())
			g.Expect(kept).To(Equal(other))
		}
	}
}
