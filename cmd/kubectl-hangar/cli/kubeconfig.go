package cli

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
	"k8s.io/client-go/util/keyutil"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/status"
)

// accessFlags say what a certificate is asked for with.
type accessFlags struct {
	role    choice
	ttl     time.Duration
	timeout time.Duration
}

func (f *accessFlags) addTo(cmd *cobra.Command) {
	f.role = oneOf(string(hangarv1.RoleViewer), string(hangarv1.RoleViewer), string(hangarv1.RoleAdmin))
	f.role.addTo(cmd, "role", "A viewer reads all but Secrets. An admin may do anything.")
	cmd.Flags().DurationVar(&f.ttl, "ttl", time.Hour, "How long the certificate lasts, from 1m to 24h.")
	cmd.Flags().DurationVar(&f.timeout, "timeout", time.Minute, "How long to wait for it.")
}

type kubeconfigFlags struct {
	accessFlags
	renews      bool
	file        string
	isConfirmed bool
}

func (a *app) kubeconfigCommand() *cobra.Command {
	var flags kubeconfigFlags
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:   "kubeconfig NAME",
		Short: "Get a short-lived kubeconfig for a cluster",
		Long: `Get a kubeconfig for a cluster, with a short-lived certificate in your own name. The private key is made here, and is sent nowhere.
It needs the ClusterRole hangar-cluster-viewer or hangar-cluster-admin in the control plane's namespace.`,
		Example: "  kubectl hangar kubeconfig demo --role viewer --ttl 1h --file demo.kubeconfig\n  kubectl hangar kubeconfig demo --renew --file demo.kubeconfig",
		RunE:    func(cmd *cobra.Command, names []string) error { return a.kubeconfig(cmd.Context(), flags, names[0]) },
	})
	flags.addTo(cmd)
	cmd.Flags().BoolVar(&flags.renews, "renew", false, "Have the kubeconfig get a new certificate whenever it needs one, through this plugin and your present login.")
	cmd.Flags().StringVar(&flags.file, "file", "", "Write it to this file, which only you can read, and not to standard output.")
	cmd.Flags().BoolVarP(&flags.isConfirmed, "yes", "y", false, "Replace that file without asking.")
	return cmd
}

func (a *app) kubeconfig(ctx context.Context, flags kubeconfigFlags, name string) error {
	namespace, err := a.connect()
	if err != nil {
		return err
	}
	var user clientcmdv1.AuthInfo
	if flags.renews {
		user.Exec, err = a.renewer(flags.accessFlags, name)
		if err != nil {
			return err
		}
	}
	if _, err := os.Stat(flags.file); err == nil {
		if err := a.confirm(ctx, workFlags{isConfirmed: flags.isConfirmed}, fmt.Sprintf("Replace all of the file %s?", flags.file)); err != nil {
			return err
		}
	}

	granted, err := a.requestAccess(ctx, flags.accessFlags, name)
	if err != nil {
		return err
	}
	if flags.renews {
		err = a.cacheCredential(flags.accessFlags, name, granted)
	} else {
		user = clientcmdv1.AuthInfo{ClientCertificateData: []byte(granted.Certificate), ClientKeyData: granted.key}
		a.say("The certificate expires at %s.", timeText(granted.ExpiresAt.Time))
	}
	if err != nil {
		return err
	}

	cluster := name + "." + namespace
	context := flags.role.value + "@" + cluster
	config := clientcmdv1.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: context,
		Clusters:  []clientcmdv1.NamedCluster{{Name: cluster, Cluster: clientcmdv1.Cluster{Server: granted.Server, CertificateAuthorityData: []byte(granted.CertificateAuthority)}}},
		AuthInfos: []clientcmdv1.NamedAuthInfo{{Name: context, AuthInfo: user}},
		Contexts:  []clientcmdv1.NamedContext{{Name: context, Context: clientcmdv1.Context{Cluster: cluster, AuthInfo: context}}},
	}
	if flags.file == "" {
		return encode(a.Out, a.format.value, config)
	}
	return writePrivate(flags.file, a.format.value, config)
}

// writePrivate replaces a file with one that only its owner can read. No one sees half of it.
func writePrivate[T any](file, format string, value T) error {
	draft, err := os.CreateTemp(filepath.Dir(file), ".hangar-")
	if err != nil {
		return fmt.Errorf("writing %s: %w", file, err)
	}
	defer func() { _ = os.Remove(draft.Name()) }() // it is gone if all went well
	if err := errors.Join(encode(draft, format, value), draft.Close()); err != nil {
		return fmt.Errorf("writing %s: %w", file, err)
	}
	return os.Rename(draft.Name(), file)
}

// A grant is an answered AccessRequest, and the private key in PEM.
type grant struct {
	hangarv1.AccessRequestStatus
	key []byte
}

func (a *app) requestAccess(ctx context.Context, flags accessFlags, name string) (grant, error) {
	if flags.ttl < time.Minute || flags.ttl > 24*time.Hour {
		return grant{}, usageError("--ttl must be from 1m to 24h")
	}
	namespace, err := a.connect()
	if err != nil {
		return grant{}, err
	}
	private, public, err := newKeyPair()
	if err != nil {
		return grant{}, err
	}
	var whoami authenticationv1.SelfSubjectReview
	if err := a.create(ctx, &whoami); err != nil {
		return grant{}, err
	}
	request := &hangarv1.AccessRequest{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: name + "-"},
		Spec: hangarv1.AccessRequestSpec{
			ControlPlaneName: name, User: whoami.Status.UserInfo.Username, Role: hangarv1.AccessRole(flags.role.value),
			PublicKey: string(public), ExpirationSeconds: int32(flags.ttl.Seconds()),
		},
	}
	err = a.create(ctx, request)
	if apierrors.IsForbidden(err) {
		return grant{}, fmt.Errorf("%w. This needs a RoleBinding to the ClusterRole hangar-cluster-%s in the namespace %s", err, flags.role.value, namespace)
	}
	if err != nil {
		return grant{}, err
	}
	request, err = follow(ctx, a, flags.timeout, request, accessProgress)
	if err != nil {
		return grant{}, err
	}
	return grant{request.Status, private}, nil
}

func newKeyPair() (private, public []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	encoded, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, nil, err
	}
	private, err = keyutil.MarshalPrivateKeyToPEM(key)
	return private, pem.EncodeToMemory(&pem.Block{Type: keyutil.PublicKeyBlockType, Bytes: encoded}), err
}

func accessProgress(request *hangarv1.AccessRequest) progress {
	issued := status.Find(request.Status.Conditions, hangarv1.IssuedCondition)
	if issued.Reason == string(v1alpha2.ReasonNoControlPlane) {
		return progress{stalled, noteOf(issued)}
	}
	return progressOfRequest(request.Status.Conditions, hangarv1.IssuedCondition)
}
