//go:build e2e && linux

package e2e_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/plane"
)

// keyRotations gives a cluster Secrets of 1,000 random bytes. They are put into the store as its API server would, which is faster.
func keyRotations(ctx context.Context) {
	for _, count := range []int{10_000, 100_000} {
		c := draft(ctx, 0, nil).create(ctx)
		c.awaitSettled(ctx)
		old, store := c.leak(ctx), storeAs(ctx, nil)
		box := secretbox.NewSecretboxTransformer([atrest.KeySize]byte(old.encryptionKey))
		Expect(inParallel(count, 32, func(i int) error {
			secret := corev1.Secret{
				TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("ballast-", i), UID: uuid.NewUUID()},
				Data:       map[string][]byte{"key": make([]byte, 1000)},
			}
			rand.Read(secret.Data["key"])
			sealed := must(box.TransformToStorage(ctx, must(json.Marshal(secret)), nil))
			_, err := store.Put(ctx, old.prefix+atrest.SecretsPrefix+"default/"+secret.Name, string(atrest.Header(old.encryptionKey))+string(sealed))
			return err
		})).To(Succeed())

		stage := func() string {
			return meta.FindStatusCondition(c.plane(ctx).Status.Conditions, v1alpha2.RotatingKeysCondition).Reason
		}
		var rewriting time.Duration
		whole := timed(ctx, func() {
			patch(ctx, admin, c.plane(ctx), `{"metadata": {"annotations": {"`+v1alpha2.RotateKeysAnnotation+`": "1"}}, "spec": {"keyRotation": {"graceSeconds": 1}}}`)
			c.await(ctx, v1alpha2.RotatingKeysCondition, metav1.ConditionTrue, v1alpha2.Reason(plane.Rewriting))
			start := time.Now()
			Eventually(ctx, stage).WithTimeout(time.Hour).ShouldNot(BeEquivalentTo(plane.Rewriting))
			rewriting = time.Since(start)
			c.await(ctx, v1alpha2.RotatingKeysCondition, metav1.ConditionFalse, v1alpha2.ReasonNotRotating)
		})
		Expect(old.opened(ctx)).To(BeZero())
		get(ctx, c.tenant(ctx), client.ObjectKey{Namespace: "default", Name: "ballast-0"}, &corev1.Secret{})
		note(hangar.name, "%d Secrets: the rotation %s, of which rewriting %.1f s", count, whole, rewriting.Seconds())
		c.delete(ctx)
	}
}
