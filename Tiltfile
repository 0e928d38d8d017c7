# Rebuilds and redeploys the manager on each change, in kind or in the lab. Cluster API must be installed there.
analytics_settings(False)
version_settings(check_updates = False)

if os.getenv('HANGAR_LAB'):
    # Tilt runs inside the lab's node. Any kubeadm cluster has a context of this name, so it is allowed only on request.
    allow_k8s_contexts('kubernetes-admin@kubernetes')
    load_image = 'ctr --namespace k8s.io images import dist/hangar-image.tar'
elif k8s_context().startswith('kind-'):
    load_image = 'kind load image-archive dist/hangar-image.tar --name ' + shlex.quote(k8s_context()[len('kind-'):])
else:
    fail('Use a kind cluster, or set HANGAR_LAB=1 inside the lab. See docs/development.md.')

def with_defaults(text):
    """Gives each of clusterctl's ${NAME:=default} its value."""
    parts = text.split('${')
    for i in range(1, len(parts)):
        variable, rest = parts[i].split('}', 1)
        name, default = variable.split(':=', 1)
        parts[i] = os.getenv(name, default.strip()) + rest
    return ''.join(parts)

k8s_yaml(blob(with_defaults(str(kustomize('config/default')))))

custom_build(
    'localhost/hangar',
    'make dist PLATFORMS= IMAGE="$EXPECTED_REF" ARCH="$(go env GOARCH)" && ' + load_image,
    deps = ['main.go', 'go.mod', 'go.sum', 'api', 'cmd/hangar-proxy', 'controllers', 'internal'],
    ignore = ['**/*_test.go', '**/testdata'],
    disable_push = True,
    skips_local_docker = True,
)
