package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientauthv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"

	"github.com/hangar-capi/hangar/internal/kube"
)

// This file is the exec plugin of a kubeconfig that renews itself. Such kubeconfigs hold its command line, so that must not change.

func (a *app) credentialCommand() *cobra.Command {
	var flags accessFlags
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:    "credential NAME",
		Short:  "Print an ExecCredential, for a kubeconfig that renews itself",
		Hidden: true,
		RunE:   func(cmd *cobra.Command, names []string) error { return a.credential(cmd.Context(), flags, names[0]) },
	})
	flags.addTo(cmd)
	return cmd
}

// credential prints the cached certificate, or a new one. kubectl runs it for every command.
func (a *app) credential(ctx context.Context, flags accessFlags, name string) error {
	file, err := a.cacheFile(flags, name)
	if err != nil {
		return err
	}
	var cached clientauthv1.ExecCredential
	text, _ := os.ReadFile(file) // without it, or with a damaged one, a new certificate is asked for
	isCached := json.Unmarshal(text, &cached) == nil && cached.Status != nil && cached.Status.ExpirationTimestamp != nil
	if isCached && cached.Status.ExpirationTimestamp.After(time.Now()) {
		return encode(a.Out, formatJSON, cached)
	}
	granted, err := a.requestAccess(ctx, flags, name)
	if err != nil {
		return err
	}
	if err := a.cacheCredential(flags, name, granted); err != nil {
		a.say("The certificate cannot be cached: %v", err)
	}
	return encode(a.Out, formatJSON, execCredential(flags, granted))
}

// execCredential ends a tenth of its life early, so that no request is made with a certificate's last moment.
func execCredential(flags accessFlags, granted grant) clientauthv1.ExecCredential {
	return clientauthv1.ExecCredential{
		TypeMeta: metav1.TypeMeta{APIVersion: clientauthv1.SchemeGroupVersion.String(), Kind: "ExecCredential"},
		Status: &clientauthv1.ExecCredentialStatus{
			ClientCertificateData: granted.Certificate,
			ClientKeyData:         string(granted.key),
			ExpirationTimestamp:   new(metav1.NewTime(granted.ExpiresAt.Add(-flags.ttl / 10))),
		},
	}
}

func (a *app) cacheCredential(flags accessFlags, name string, granted grant) error {
	file, err := a.cacheFile(flags, name)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	return writePrivate(file, formatJSON, execCredential(flags, granted))
}

// cacheFile is named after all that decides whose certificate it is, and for which cluster.
func (a *app) cacheFile(flags accessFlags, name string) (string, error) {
	renewer, err := a.renewer(flags, name)
	if err != nil {
		return "", err
	}
	config, err := a.restConfig()
	if err != nil {
		return "", err
	}
	digest := kube.Digest([]byte(config.Host), fmt.Appendf(nil, "%q %q", renewer.Args, renewer.Env))
	return filepath.Join(*a.kubeFlags.CacheDir, "hangar", name+"-"+digest+".json"), nil
}

// renewer is the command that asks again as this run does. It names the management cluster's kubeconfig and context,
// since the ones in force when it runs are the other cluster's.
func (a *app) renewer(flags accessFlags, name string) (*clientcmdv1.ExecConfig, error) {
	given := a.kubeFlags
	hasOwnCredential := *given.BearerToken != "" || *given.CertFile != "" || *given.KeyFile != ""
	hasOwnServer := *given.APIServer != "" || *given.CAFile != "" || *given.TLSServerName != "" || *given.Insecure
	loader := given.ToRawKubeConfigLoader()
	config, err := loader.RawConfig()
	if err != nil {
		return nil, err
	}
	context := cmp.Or(*given.Context, config.CurrentContext)
	if hasOwnCredential || hasOwnServer || context == "" {
		return nil, usageError("--renew needs the management cluster's address and your login to be in a kubeconfig's context, and not in flags")
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, err
	}
	files := loader.ConfigAccess().GetLoadingPrecedence()
	for i := range files {
		files[i], err = filepath.Abs(files[i])
		if err != nil {
			return nil, err
		}
	}

	arguments := []string{"credential", name, "--role=" + flags.role.value, "--ttl=" + flags.ttl.String(), "--namespace=" + namespace, "--context=" + context}
	pass := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" {
				arguments = append(arguments, "--"+flag+"="+value)
			}
		}
	}
	pass("cluster", *given.ClusterName)
	pass("user", *given.AuthInfoName)
	pass("as", *given.Impersonate)
	pass("as-uid", *given.ImpersonateUID)
	pass("as-group", *given.ImpersonateGroup...)
	pass("as-user-extra", *given.ImpersonateUserExtra...)
	return &clientcmdv1.ExecConfig{
		APIVersion:      clientauthv1.SchemeGroupVersion.String(),
		Command:         "kubectl-hangar",
		Args:            arguments,
		Env:             []clientcmdv1.ExecEnvVar{{Name: clientcmd.RecommendedConfigPathEnvVar, Value: strings.Join(files, string(os.PathListSeparator))}},
		InstallHint:     "This kubeconfig needs Hangar's plugin, kubectl-hangar, on the PATH.",
		InteractiveMode: clientcmdv1.IfAvailableExecInteractiveMode,
	}, nil
}
