package trimmer_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/trimmer"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestWritesThatFailLeaveNoLogBehindAndEtcdStartsAgain(t *testing.T) {
	g, ctx, dir := NewWithT(t), t.Context(), t.TempDir()
	g.SetDefaultEventuallyTimeout(testenv.Patience)
	ca := must(pki.NewAuthority("ca", time.Now()))
	files := must(pki.Renew(nil, map[string]pki.Leaf{"server": {Issuer: ca, Hosts: []string{"127.0.0.1"}}, "root": {Issuer: ca, User: etcd.RootUser}}, time.Now()))
	files["ca.crt"] = ca.Bundle()
	port, network := testenv.FreePort(), &testenv.Loopback{}
	network.Route(fmt.Sprint("127.0.0.1:", port), port)
	start := func() (*testenv.Process, *clientv3.Client) {
		// etcd's own purge is off, so whatever goes is the trimmer's doing.
		member := must(testenv.StartEtcd(ctx, dir, port, files, "--snapshot-count=10", "--max-wals=0"))
		t.Cleanup(member.Stop)
		client := must(etcd.Dial(network, []string{fmt.Sprint("https://127.0.0.1:", port)}, pki.Credential{CA: ca.Bundle(), Client: files.Pair("root")}))
		t.Cleanup(func() { _ = client.Close() })
		g.Eventually(func() error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			_, err := client.Get(ctx, "any")
			return err
		}).Should(Succeed(), member.Log)
		return member, client
	}
	data := filepath.Join(dir, "data")
	logs := func() []string { return must(filepath.Glob(filepath.Join(data, "member", "wal", "*.wal"))) }
	go func() { _ = trimmer.Run(ctx, []string{"--data-dir=" + data}) }()

	const rounds, writes = 2, 140 // each round fills two files
	for round := range rounds {
		member, client := start()
		for i := range writes {
			must(client.Put(ctx, fmt.Sprint("kept/", round, "/", i), ""))
			conflict := clientv3.Compare(clientv3.Version("contended"), "=", 1)
			must(client.Txn(ctx).If(conflict).Then(clientv3.OpPut("contended", strings.Repeat("x", 1<<20))).Commit())
		}
		g.Eventually(logs).Should(HaveLen(trimmer.KeptFiles))
		member.Stop()
	}
	g.Expect(filepath.Base(logs()[0])).To(HavePrefix(fmt.Sprintf("%016x-", 3)), "three files have gone")
	_, client := start()
	g.Expect(client.Get(ctx, "kept/", clientv3.WithPrefix())).To(HaveField("Count", BeEquivalentTo(rounds*writes)))
}
