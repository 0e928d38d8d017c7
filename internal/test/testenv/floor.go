package testenv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// Floor is the time that a bare API server and controller manager take until a bootstrap token is signed,
// with their keys and an empty etcd at hand, and no pod around them. No provider can start a control plane faster.
func Floor(ctx context.Context) (time.Duration, error) {
	nothing := func(kubernetes.Interface) {}
	return Bare{Version: toolbox.KubernetesVersion, OnceReady: nothing, OnceSigned: nothing}.Run(ctx)
}

// Bare is such a start.
type Bare struct {
	Version string
	// OnceReady is called before the controller manager starts, and OnceSigned at the end.
	OnceReady, OnceSigned func(admin kubernetes.Interface)
}

// Run returns how long it has taken.
func (b Bare) Run(ctx context.Context) (took time.Duration, err error) {
	programs, err := toolbox.Kubernetes(ctx, b.Version)
	etcd, etcdErr := toolbox.Etcd.Path(ctx)
	dir, dirErr := os.MkdirTemp("", "hangar-floor-")
	port, store := FreePort(), fmt.Sprint("http://127.0.0.1:", FreePort())
	err = errors.Join(err, etcdErr, dirErr)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	admin, err := floorFiles(dir, port)
	if err != nil {
		return 0, err
	}
	var running []*Process
	defer func() {
		for _, process := range running {
			process.Stop()
		}
	}()
	// Each step is taken only while all before it have worked.
	run := func(program string, arguments ...string) {
		if err == nil {
			var process *Process
			process, err = Start(dir, "env", append([]string{"-C", dir, program}, arguments...)...)
			if err == nil {
				running = append(running, process)
			}
		}
	}
	run(etcd, "--listen-client-urls="+store, "--advertise-client-urls="+store, "--listen-peer-urls=http://127.0.0.1:0")
	time.Sleep(2 * time.Second) // its election is no part of the floor

	start := time.Now()
	run(filepath.Join(programs, "kube-apiserver"), "--etcd-servers="+store, "--bind-address=127.0.0.1", "--advertise-address=192.0.2.99", fmt.Sprint("--secure-port=", port),
		"--client-ca-file=ca.crt", "--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--authorization-mode=Node,RBAC", "--endpoint-reconciler-type=none",
		"--service-account-issuer=https://floor", "--service-account-key-file=token.crt", "--service-account-signing-key-file=token.key", "--service-cluster-ip-range=10.96.0.0/16")
	if err == nil {
		err = poll(ctx, func(ctx context.Context) error {
			return admin.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
		})
	}
	if err == nil {
		b.OnceReady(admin)
	}
	run(filepath.Join(programs, "kube-controller-manager"), "--kubeconfig=kubeconfig", "--secure-port=0", "--controllers=*,bootstrapsigner,tokencleaner", "--kube-api-qps=200",
		"--use-service-account-credentials", "--service-account-private-key-file=token.key", "--root-ca-file=ca.crt", "--flex-volume-plugin-dir=.",
		"--cluster-signing-cert-file=ca.crt", "--cluster-signing-key-file=ca.key")
	if err == nil {
		_, err = admin.CoreV1().ConfigMaps(metav1.NamespacePublic).Create(ctx,
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "cluster-info"}, Data: map[string]string{"kubeconfig": "none"}}, metav1.CreateOptions{})
	}
	if err == nil {
		err = AwaitSignature(ctx, admin, admin)
	}
	if err == nil {
		b.OnceSigned(admin)
	}
	return time.Since(start), err
}

func floorFiles(dir string, port int) (*kubernetes.Clientset, error) {
	ca, err := pki.NewAuthority("floor", time.Now())
	token, tokenErr := pki.NewTokenKey()
	err = errors.Join(err, tokenErr)
	if err != nil {
		return nil, err
	}
	files, err := pki.Renew(nil, map[string]pki.Leaf{
		"server": {Issuer: ca, User: "server", Hosts: []string{"127.0.0.1"}}, "admin": {Issuer: ca, User: "admin", Groups: []string{"system:masters"}},
	}, time.Now())
	if err != nil {
		return nil, err
	}
	files.SetPair("ca", ca.Pair())
	files.SetPair("token", token)
	files["kubeconfig"], err = pki.Credential{CA: ca.Bundle(), Client: files.Pair("admin")}.Kubeconfig("floor", "admin", fmt.Sprint("https://127.0.0.1:", port))
	config, configErr := clientcmd.RESTConfigFromKubeConfig(files["kubeconfig"])
	err = errors.Join(err, configErr, WriteFiles(dir, files))
	if err != nil {
		return nil, err
	}
	config.Proxy, config.QPS, config.WarningHandler = fixtures.NoProxy, -1, rest.NoWarnings{}
	return kubernetes.NewForConfig(config)
}

const tokenID = "bench0"

// AwaitSignature makes a bootstrap token, and returns once the reader finds it signed in cluster-info.
func AwaitSignature(ctx context.Context, admin, reader kubernetes.Interface) error {
	token := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + tokenID}, Type: corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{"token-id": tokenID, "token-secret": strings.ToLower(rand.Text()[:16]), "usage-bootstrap-signing": "true"},
	}
	if err := poll(ctx, func(ctx context.Context) error {
		_, err := admin.CoreV1().Secrets(metav1.NamespaceSystem).Create(ctx, token, metav1.CreateOptions{})
		return client.IgnoreAlreadyExists(err)
	}); err != nil {
		return err
	}
	return poll(ctx, func(ctx context.Context) error {
		info, err := reader.CoreV1().ConfigMaps(metav1.NamespacePublic).Get(ctx, "cluster-info", metav1.GetOptions{})
		if err == nil && info.Data["jws-kubeconfig-"+tokenID] == "" {
			return errors.New("the token is not signed")
		}
		return err
	})
}

// DropSignature undoes AwaitSignature.
func DropSignature(ctx context.Context, admin kubernetes.Interface) error {
	if err := admin.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, "bootstrap-token-"+tokenID, metav1.DeleteOptions{}); err != nil {
		return err
	}
	return poll(ctx, func(ctx context.Context) error {
		info, err := admin.CoreV1().ConfigMaps(metav1.NamespacePublic).Get(ctx, "cluster-info", metav1.GetOptions{})
		if err == nil && info.Data["jws-kubeconfig-"+tokenID] != "" {
			return errors.New("the token is still signed")
		}
		return err
	})
}

func poll(ctx context.Context, check func(context.Context) error) error {
	var last error
	if err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 15*time.Minute, true, func(ctx context.Context) (bool, error) {
		last = check(ctx)
		return last == nil, nil
	}); err != nil {
		return errors.Join(err, last)
	}
	return nil
}
