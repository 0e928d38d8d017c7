# One set of build settings, so that the product, its tests and the lab's programs share Go's build cache.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(GOFLAGS) -trimpath)

TOOL := go run ./hack/tool
# `make lint` runs all of go vet. The part that `go test` adds would analyse every dependency a second time.
TEST := go run ./hack/runtests -vet=off
E2E := go test -vet=off ./e2e -tags e2e -count=1 -v -ginkgo.v -ginkgo.no-color
DIST = go run ./hack/dist -image='$(IMAGE)' -arch='$(ARCH)' -version='$(VERSION)'
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
# Only make's command line sets this, so that a variable of the environment cannot stand in for the git tag.
VERSION :=
# These have targets of their own.
NOT_APART := !bench && !upgrade && !conformance

.PHONY: help demo demo-down test test-race e2e e2e-full e2e-upgrade conformance bench bench-plugin dist plugin push version generate check-generated lint databases lab-preflight

help: ## List the targets.
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 18

demo: lab-preflight ## Run Hangar, the Hetzner example and a worker in a local lab. Needs root.
	go build -o bin/lab ./e2e/cmd/lab
	bin/lab demo

demo-down: ## Remove the demo.
	go run ./e2e/cmd/lab down

# Those whose names start with TestLong are slow, and are left to e2e-full. test-race runs three of them.
test: ## Run the unit tests, and the integration tests on a real kube-apiserver and etcd.
	$(TEST) -timeout 40m -skip '^TestLong' ./...

# TestEveryProvidersSchema has one goroutine, and would take the detector minutes.
test-race: ## Run the concurrent code under the race detector. Needs a C compiler.
	CGO_ENABLED=1 $(TEST) -race -skip TestEveryProvidersSchema $(addprefix ./internal/,backup datastore/catalog datastore/etcd dial infra keyring nodeproxy pacing rollout storage task tenant waker)
	CGO_ENABLED=1 $(TEST) -race -timeout 30m -run '^Test(RolloutsThat|NewPodTakes|DependentsShare|LongRestoreOfOne|LongAFailedMigration|LeadershipIs|GateHolds|LongARestoreOutlasts)' ./controllers/... ./internal/kube

e2e: lab-preflight ## Run the main scenarios in the lab, or in the cluster of E2E_KUBECONFIG. FOCUS picks some.
	$(E2E) -timeout 45m -ginkgo.label-filter='!slow && $(NOT_APART)' -ginkgo.focus="$$FOCUS"

e2e-full: lab-preflight databases ## Run the slow scenarios too, and the upgrade.
	$(E2E) -timeout 3h -ginkgo.timeout=3h -ginkgo.label-filter='$(NOT_APART)' -ginkgo.focus="$$FOCUS"
	test -n "$$FOCUS" || $(TEST) -timeout 2h ./controllers/controlplane ./internal/conversion -slow
	test -n "$$FOCUS" || $(TEST) -timeout 1h ./cmd/kubectl-hangar -from-git
	test -n "$$FOCUS" || $(TEST) -timeout 1h ./hack/release ./internal/kamaji ./internal/seed -run '^TestLong'
	test -n "$$FOCUS" || $(MAKE) e2e-upgrade

e2e-upgrade: lab-preflight ## Upgrade 20 clusters from the first release, which is built from git's history.
	$(E2E) -timeout 2h -ginkgo.timeout=2h -ginkgo.label-filter=upgrade -from-first-release

conformance: lab-preflight databases ## Run Kubernetes' own suite against clusters with workers, on etcd and on PostgreSQL.
	$(E2E) -timeout 3h -ginkgo.timeout=3h -ginkgo.label-filter=conformance

bench: lab-preflight databases ## Measure speed and memory in the lab. FOCUS picks rows, and KAMAJI and KAMAJI_CHART add that peer.
	$(E2E) -timeout 3h -ginkgo.timeout=3h -ginkgo.label-filter=bench -ginkgo.focus="$$FOCUS"
	test -n "$$FOCUS" || $(MAKE) bench-plugin

bench-plugin: ## Measure kubectl hangar status on 1,000 control planes. Needs no lab.
	go test -vet=off ./cmd/kubectl-hangar -run TestAServingClusterIsHealthy -bench . -benchtime 10x

dist: ## Build a release into dist/. Takes IMAGE, the image's ARCH, and the plugin's PLATFORMS.
	$(DIST) -platforms='$(PLATFORMS)'

plugin: ## Build only the plugin into dist/, for PLATFORMS.
	$(DIST) -platforms='$(PLATFORMS)' -plugin-only

push: ## Build all but the plugin, and publish the image as IMAGE.
	$(DIST) -push

version: ## Print the version that those give, which comes from the git tag.
	@$(DIST) -print-version

generate: ## Write the deep copies, the CRDs, the manager's role, the chart's copies of them, and three pages.
	$(TOOL) controller-gen object crd paths=./api/... output:crd:dir=config/crd/bases
	$(TOOL) controller-gen rbac:roleName=hangar-manager paths=./controllers/... output:rbac:dir=config/rbac
	go run ./hack/finishcrds config/crd/bases/*.yaml
	cp config/crd/bases/*.yaml config/manager/priority.yaml $(addprefix config/rbac/,role.yaml manager.yaml kubeadm-bootstrap.yaml storage-only.yaml access.yaml) charts/hangar/generated/
	cp config/manager/deployment.yaml config/manager/metrics.yaml charts/hangar/generated/manager/
	go run ./hack/docs .

check-generated: generate ## Fail if a generated file, or go.mod, is not as committed.
	go mod tidy -diff
	@changed=$$(git status --porcelain -- '*zz_generated*' config charts docs); test -z "$$changed" || { echo "Run make generate, and commit:"; echo "$$changed"; exit 1; }

lint: ## Run go vet and golangci-lint.
	go vet -tags e2e ./...
	$(TOOL) golangci-lint run

databases: ## Install PostgreSQL and MariaDB from Debian, for the tests that need them. Needs root.
	@test -x /usr/sbin/mariadbd && ls /usr/lib/postgresql/*/bin/postgres >/dev/null 2>&1 || { apt-get update && \
	  DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 apt-get install --yes --no-remove --no-install-recommends postgresql mariadb-server-core mariadb-client-core; }

lab-preflight:
	@test -n '$(E2E_KUBECONFIG)' || go run ./e2e/cmd/preflight
