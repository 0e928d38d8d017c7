package waker_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"k8s.io/client-go/util/keyutil"

	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/waker"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A scene is a waker on the loopback interface, its manager, and the keys of one cluster.
type scene struct {
	*WithT
	ctx      context.Context
	address  string
	manager  *http.Client
	log      *gbytes.Buffer
	ca       pki.Authority
	tokenKey pki.Pair
	sleeps   int
}

func clientOf(credential pki.Credential, server string) *http.Client {
	config := must(credential.TLS())
	config.ServerName = server
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}}
}

func start(t *testing.T) *scene {
	control := must(pki.NewAuthority("control", time.Now()))
	own := must(pki.Leaf{Issuer: control, User: "waker", Hosts: []string{waker.ServerName}}.Issue(time.Now()))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	s := &scene{
		WithT: NewWithT(t), ctx: t.Context(), address: "https://" + listener.Addr().String(), log: gbytes.NewBuffer(),
		manager: clientOf(pki.Credential{CA: control.Bundle(), Client: must(pki.Leaf{Issuer: control, User: "manager"}.Issue(time.Now()))}, waker.ServerName),
		ca:      must(pki.NewAuthority("cluster", time.Now())), tokenKey: must(pki.NewTokenKey()),
	}
	s.SetDefaultEventuallyTimeout(time.Minute)
	files := fstest.MapFS{waker.CAFile: {Data: control.Bundle()}, waker.CertFile: {Data: own.Cert}, waker.KeyFile: {Data: own.Key}}
	ended := make(chan error)
	go func() {
		ended <- waker.Serve(t.Context(), listener, "127.0.0.1", files, slog.New(slog.NewTextHandler(s.log, nil)))
	}()
	t.Cleanup(func() { s.Expect(<-ended).To(Succeed()) })

	stranger := clientOf(pki.Credential{CA: control.Bundle(), Client: s.certificate("kubernetes-admin")}, waker.ServerName)
	s.Expect(s.send(stranger, http.MethodGet, s.address+waker.CallsPath, nil, nil)).Error().To(HaveOccurred(), "only the manager gives orders")
	return s
}

func (s *scene) certificate(user string, groups ...string) pki.Pair {
	return must(pki.Leaf{Issuer: s.ca, User: user, Groups: groups}.Issue(time.Now()))
}

func token(key pki.Pair, claims map[string]any) string {
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: must(keyutil.ParsePrivateKeyPEM(key.Key))}, nil))
	return must(jwt.Signed(signer).Claims(claims).Serialize())
}

// newSleep gives settings that no call has been made under.
func (s *scene) newSleep() waker.Settings {
	s.sleeps++
	pair := must(pki.Leaf{Issuer: s.ca, User: "waker", Hosts: []string{"kubernetes"}}.IssueFor(time.Hour, time.Now()))
	return waker.Settings{
		SleepID: fmt.Sprint(s.sleeps), Certificate: pair.Cert, Key: pair.Key, ClientCA: s.ca.Bundle(), TokenKeys: s.tokenKey.Cert,
		IgnoredUsers: []string{"argo", "system:serviceaccount:default:argo"},
	}
}

// An answer is a reply that has been read.
type answer struct {
	header http.Header
	// summary has the protocol, the status, and whether the connection was closed.
	summary string
	body    []byte
}

func (s *scene) send(client *http.Client, method, url string, header http.Header, body []byte) (answer, error) {
	request := must(http.NewRequestWithContext(s.ctx, method, url, bytes.NewReader(body)))
	if header != nil {
		request.Header = header
	}
	response, err := client.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	return answer{response.Header, fmt.Sprint(response.Proto, " ", response.StatusCode, " ", response.Close), content}, err
}

func (s *scene) put(cluster string, settings waker.Settings) (state waker.State) {
	reply := must(s.send(s.manager, http.MethodPut, s.address+waker.DoorsPath+cluster, nil, must(json.Marshal(settings))))
	s.Expect(json.Unmarshal(reply.body, &state)).To(Succeed())
	return state
}

func (s *scene) release(cluster string) {
	must(s.send(s.manager, http.MethodDelete, s.address+waker.DoorsPath+cluster, nil, nil))
}

// A call is one request to a sleeping cluster.
type call struct {
	path, agent, authorization string
	certificate                pki.Pair
}

func (s *scene) call(door waker.State, c call) <-chan answer {
	answered := make(chan answer, 1)
	go func() {
		header := http.Header{"User-Agent": {c.agent}, "Authorization": {c.authorization}}
		client := clientOf(pki.Credential{CA: s.ca.Bundle(), Client: c.certificate}, "kubernetes")
		reply, _ := s.send(client, http.MethodGet, fmt.Sprint("https://127.0.0.1:", door.Port, c.path), header, nil) // a failure is an empty answer
		answered <- reply
	}()
	return answered
}

func TestOnlyAPersonWakesACluster(t *testing.T) {
	s := start(t)
	const pods = "/api/v1/pods"
	admin := s.certificate("kubernetes-admin", "kubeadm:cluster-admins")
	bearer := func(claims map[string]any) string { return "Bearer " + token(s.tokenKey, claims) }
	forged := "Bearer " + token(must(pki.NewTokenKey()), map[string]any{"sub": "someone"})
	ofPod := bearer(map[string]any{"kubernetes.io": map[string]any{"pod": map[string]any{"name": "a"}}})
	stranger := must(pki.Leaf{Issuer: must(pki.NewAuthority("cluster", time.Now())), User: "kubernetes-admin"}.Issue(time.Now()))
	for name, tt := range map[string]struct {
		call
		hasOtherTokens, wakes bool
	}{
		"kubectl":                   {call: call{path: pods, certificate: admin}, wakes: true},
		"its discovery":             {call: call{path: "/api?timeout=32s", certificate: admin}, wakes: true},
		"a pipeline's token":        {call: call{path: pods, authorization: bearer(map[string]any{"sub": "system:serviceaccount:default:ci"})}, wakes: true},
		"another issuer's token":    {call: call{path: pods, authorization: forged}, hasOtherTokens: true, wakes: true},
		"a webhook's token":         {call: call{path: pods, authorization: "bearer opaque"}, hasOtherTokens: true, wakes: true},
		"no one":                    {call: call{path: pods}, hasOtherTokens: true},
		"an empty token":            {call: call{path: pods, authorization: "Bearer "}, hasOtherTokens: true},
		"a password":                {call: call{path: pods, authorization: "Basic YTpi"}, hasOtherTokens: true},
		"a guessed token":           {call: call{path: pods, authorization: "Bearer opaque"}},
		"a forged token":            {call: call{path: pods, authorization: forged}},
		"an expired token":          {call: call{path: pods, authorization: bearer(map[string]any{"exp": 1})}},
		"a pod":                     {call: call{path: pods, authorization: ofPod}, hasOtherTokens: true},
		"an ignored token":          {call: call{path: pods, authorization: bearer(map[string]any{"sub": "system:serviceaccount:default:argo"})}},
		"an ignored certificate":    {call: call{path: pods, certificate: s.certificate("argo")}},
		"another CA's certificate":  {call: call{path: pods, certificate: stranger}},
		"a kubelet":                 {call: call{path: pods, certificate: s.certificate("system:node:a", "system:nodes")}},
		"Cluster API's probe":       {call: call{path: "/?timeout=5s", certificate: admin}},
		"Cluster API's other calls": {call: call{path: "/api/v1/nodes", certificate: admin, agent: "manager/v1.14.2 cluster-api-controller-manager (linux/amd64) cluster.x-k8s.io/0123abc"}},
		"a monitor":                 {call: call{path: "/readyz/etcd", certificate: admin}},
	} {
		settings := s.newSleep()
		settings.HasOtherTokens = tt.hasOtherTokens
		answered := s.call(s.put("team/demo", settings), tt.call)
		if tt.wakes {
			s.Eventually(func() bool { return s.put("team/demo", settings).IsCalled }).Should(BeTrue(), name)
			s.Expect(answered).NotTo(Receive(), name)
			s.release("team/demo")
		}
		reply := <-answered
		s.Expect(reply.summary).To(Equal("HTTP/1.1 503 true"), name)
		s.Expect(reply.header.Get("Retry-After") != "").To(Equal(tt.wakes), name)
		s.Expect(s.put("team/demo", settings).IsCalled).To(BeFalse(), name)
	}
	s.Expect(strings.Split(strings.TrimSpace(string(s.log.Contents())), "\n")).To(HaveEach(HaveSuffix(`msg="A person has called a sleeping cluster" controlPlane=team/demo`)))
}

func TestWakesPastTheFirstTenTakeTurns(t *testing.T) {
	s := start(t)
	kubectl, begin := call{path: "/api", certificate: s.certificate("kubernetes-admin")}, time.Now()
	for i := range 11 {
		door := s.put(fmt.Sprint("team/demo-", i), s.newSleep())
		for range 3 { // one cluster takes one turn
			s.call(door, kubectl)
		}
	}
	response, err := s.manager.Do(must(http.NewRequestWithContext(t.Context(), http.MethodGet, s.address+waker.CallsPath, nil)))
	s.Expect(err).NotTo(HaveOccurred())
	defer func() { _ = response.Body.Close() }()
	called := map[string]bool{}
	for lines := bufio.NewScanner(response.Body); len(called) < 11 && lines.Scan(); {
		called[lines.Text()] = true
	}
	s.Expect(called).To(HaveLen(11))
	s.Expect(time.Now()).To(BeTemporally(">=", begin.Add(2*time.Second)))
	s.Expect(strings.Count(string(s.log.Contents()), "\n")).To(Equal(11))
}

func TestADoorClosesWhenItsCertificateExpires(t *testing.T) {
	s := start(t)
	settings := s.newSleep()
	pair := must(pki.Leaf{Issuer: s.ca, User: "waker", Hosts: []string{"kubernetes"}}.IssueFor(time.Second, time.Now()))
	settings.Certificate, settings.Key = pair.Cert, pair.Key
	address := fmt.Sprint("127.0.0.1:", s.put("team/demo", settings).Port)
	s.Eventually(func() error {
		connection, err := net.Dial("tcp", address)
		if err == nil {
			return connection.Close()
		}
		return err
	}).Should(MatchError(ContainSubstring("refused")))
}
