//go:build e2e && linux

// Package e2e_test runs Hangar on real clusters: in the lab, or in the management cluster of $E2E_KUBECONFIG.
package e2e_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/hack/release"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

var (
	// external is set when the management cluster is the user's. It must have Cluster API and Hangar installed.
	external = os.Getenv("E2E_KUBECONFIG")

	fromFirstRelease = flag.Bool("from-first-release", false, "Starts the lab with the first release of Hangar, for the upgrade.")

	theLab     = lab.Lab{Name: "e2e", Progress: os.Stdout}
	management = theLab.Management()

	managementConfig *rest.Config
	admin            client.Client
)

func TestE2E(t *testing.T) {
	log.SetLogger(logr.Discard())
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(5 * time.Minute)
	SetDefaultEventuallyPollingInterval(300 * time.Millisecond)
	EnforceDefaultTimeoutsWhenUsingContexts()
	RunSpecs(t, "Hangar")
}

var _ = BeforeSuite(func(ctx context.Context) {
	var err error
	if external != "" {
		managementConfig, err = clientcmd.BuildConfigFromFlags("", external)
	} else {
		startLab(ctx)
		managementConfig, err = management.Config()
	}
	Expect(err).NotTo(HaveOccurred())
	admin = must(lab.NewClient(managementConfig))
	Expect(fixtures.InstallCRDs(ctx, admin, must(fixtures.HetznerCRDs())...)).To(Succeed())
})

func startLab(ctx context.Context) {
	Expect(theLab.Up(ctx)).To(Succeed())
	// Ginkgo runs this after an interrupt too. E2E_KEEP leaves the lab for a look with bin/lab -lab e2e.
	if os.Getenv("E2E_KEEP") == "" {
		DeferCleanup(theLab.Down)
	}
	isStarted := false
	defer func() {
		if !isStarted {
			Expect(theLab.KeepLogs()).To(Succeed())
		}
	}()
	Expect(management.Start(ctx)).To(Succeed())
	if *fromFirstRelease {
		today := must(theLab.Release())
		Expect(management.Install(ctx, must(release.BuildFirst(ctx, today.Source, today.Dir)))).To(Succeed())
	} else {
		Expect(management.InstallProviders(ctx)).To(Succeed())
	}
	isStarted = true
}

var _ = ReportAfterEach(func(ctx SpecContext, report SpecReport) {
	if !report.Failed() || external != "" {
		return
	}
	for _, command := range []string{
		"kubectl get pods,clusters,machines,datastores --all-namespaces",
		"kubectl get kamajicontrolplanes,datastores,backups --all-namespaces --output=jsonpath='{range .items[*].status.conditions[*]}{.type}={.status} {.message}{\"\\n\"}{end}'",
		"kubectl --namespace hangar-system logs deployment/hangar-manager --tail=20 | cut -c1-300",
		"kubectl --namespace hangar-storage logs --selector " + plane.OwnerLabel + " --prefix --tail=8 | cut -c1-400",
		"tail -n 15 " + theLab.Dir() + "/cloud-*.log | cut -c1-300",
	} {
		out, err := management.Run(ctx, "sh", "-c", command)
		fmt.Println(out, err)
	}
	Expect(theLab.KeepLogs()).To(Succeed())
})

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

// needsLab skips a spec that uses the lab's nodes or its audit log.
func needsLab() {
	if external != "" {
		skip("This needs the lab, and E2E_KUBECONFIG names another cluster.")
	}
}

// skip is a failure when the variable CI is set.
func skip(why string) {
	GinkgoHelper()
	if os.Getenv("CI") != "" {
		Fail("CI is set, so nothing may be skipped. " + why)
	}
	Skip(why)
}
