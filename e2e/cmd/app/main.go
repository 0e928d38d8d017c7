// Command app is what the lab runs beside and inside a tenant, as its users would.
//
//	app serve DIR    an admission webhook and an aggregated API, with the certificate in DIR. It also logs a count.
//	app kms SOCKET   a KMS plugin, whose cipher hides nothing
//	app watch NS     a controller, which logs each ConfigMap of that namespace, and each request that fails
//	app race ROUTER  times the same requests through the kubernetes Service and at that host:port
//	app hold COUNT   keeps that many connections open to the kubernetes Service
//	app resolve NAME looks that name up again and again, and logs each gap in the answers
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	kms "k8s.io/kms/pkg/service"
)

var commands = map[string]func(argument string) error{
	"serve":   serve,
	"kms":     func(socket string) error { return kms.NewGRPCService(socket, time.Minute, plugin{}).ListenAndServe() },
	"watch":   watchConfigMaps,
	"race":    race,
	"hold":    hold,
	"resolve": resolve,
}

func main() {
	if len(os.Args) != 3 || commands[os.Args[1]] == nil {
		log.Fatal("usage: app serve DIR | kms SOCKET | watch NS | race ROUTER | hold COUNT | resolve NAME")
	}
	if err := commands[os.Args[1]](os.Args[2]); err != nil {
		log.Fatal("app: ", err)
	}
}

// count numbers its lines, so that a reader can tell whether it has missed one.
func count() {
	for line := 1; ; line++ {
		fmt.Println(line)
		time.Sleep(200 * time.Millisecond)
	}
}

func serve(dir string) error {
	go count()
	routes := http.NewServeMux()
	routes.HandleFunc("POST /admit", admit)
	routes.HandleFunc("GET /apis/lab.test/v1", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprint(w, `{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "lab.test/v1", "resources": []}`)
	})
	server := &http.Server{Addr: ":8443", Handler: routes, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	// Each call then needs a new connection through the tunnel, which is the harder case.
	server.SetKeepAlivesEnabled(false)
	server.Protocols = &http.Protocols{}
	server.Protocols.SetHTTP1(true)
	return server.ListenAndServeTLS(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
}

// admit marks each ConfigMap, so that its writer can tell that the webhook was called.
func admit(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "not an AdmissionReview", http.StatusBadRequest)
		return
	}
	review.Response = &admissionv1.AdmissionResponse{
		UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
		Patch: []byte(`[{"op": "add", "path": "/data", "value": {"admitted": "yes"}}]`),
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // the API server reports a reply that is cut off
}

type plugin struct{}

const keyID = "lab"

func (plugin) Status(context.Context) (*kms.StatusResponse, error) {
	return &kms.StatusResponse{Version: "v2", Healthz: "ok", KeyID: keyID}, nil
}

func (plugin) Encrypt(_ context.Context, _ string, plain []byte) (*kms.EncryptResponse, error) {
	return &kms.EncryptResponse{Ciphertext: plain, KeyID: keyID}, nil
}

func (plugin) Decrypt(_ context.Context, _ string, request *kms.DecryptRequest) ([]byte, error) {
	return request.Ciphertext, nil
}
