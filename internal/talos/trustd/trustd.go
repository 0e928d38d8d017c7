// Package trustd signs the certificates of Talos workers' own API, which only Talos control plane nodes would otherwise do.
package trustd

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/talos"
)

const (
	// certificateLife is Talos's own. A worker asks again after half of it.
	certificateLife = 24 * time.Hour
	// largestRequest is far above a request with a few dozen names.
	largestRequest = 64 << 10
)

// A signer reads its files for each request, so a renewed certificate or a new token needs no restart.
type signer struct {
	files fs.FS
	log   *slog.Logger
}

// Serve answers on the listener until the context ends.
func Serve(ctx context.Context, listener net.Listener, files fs.FS, log *slog.Logger) error {
	s := signer{files: files, log: log}
	if _, err := s.servingCertificate(nil); err != nil {
		return errors.Join(err, listener.Close())
	}
	server := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(&tls.Config{GetCertificate: s.servingCertificate, MinVersion: tls.VersionTLS12})),
		grpc.ForceServerCodec(rawCodec{}),
		// The port is open to whoever reaches the API server, so no client may hold much, or for long.
		grpc.MaxRecvMsgSize(largestRequest), grpc.MaxHeaderListSize(largestRequest), grpc.MaxConcurrentStreams(8), grpc.ConnectionTimeout(10*time.Second),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: time.Minute, MaxConnectionAgeGrace: 10 * time.Second}))
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: "securityapi.SecurityService",
		Methods: []grpc.MethodDesc{{
			MethodName: "Certificate",
			Handler: func(_ any, ctx context.Context, read func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
				return s.certificate(ctx, read)
			},
		}},
	}, nil)
	defer context.AfterFunc(ctx, server.GracefulStop)()
	return server.Serve(listener)
}

func (s signer) certificate(ctx context.Context, read func(any) error) ([]byte, error) {
	token, tokenErr := fs.ReadFile(s.files, talos.TokenFile)
	pair, pairErr := s.pair(talos.CAPair)
	ca, caErr := pki.ParseAuthority(pair)
	if err := errors.Join(tokenErr, pairErr, caErr); err != nil {
		s.log.Error("Cannot read the token and the CA", "error", err)
		return nil, status.Error(codes.Unavailable, "trustd cannot read its files")
	}
	shown := metadata.ValueFromIncomingContext(ctx, "token")
	if len(shown) != 1 || len(token) == 0 || subtle.ConstantTimeCompare([]byte(shown[0]), token) != 1 {
		return nil, status.Error(codes.Unauthenticated, "the token is missing or wrong")
	}

	var message []byte
	if err := read(&message); err != nil {
		return nil, err
	}
	request, err := parseRequest(message)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "csr: %v", err)
	}
	certificate, err := ca.SignServer(request, time.Now(), certificateLife)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "csr: %v", err)
	}
	s.log.Info("Signed a certificate", "name", request.Subject.CommonName, "addresses", request.IPAddresses)
	return encodeResponse(ca.Bundle(), certificate), nil
}

func parseRequest(message []byte) (*x509.CertificateRequest, error) {
	text, err := decodeRequest(message)
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("not PEM")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	return request, request.CheckSignature()
}

func (s signer) servingCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	pair, err := s.pair(talos.ServingPair)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(pair.Cert, pair.Key)
	return &certificate, err
}

func (s signer) pair(name string) (pki.Pair, error) {
	certificate, err := fs.ReadFile(s.files, name+".crt")
	key, keyErr := fs.ReadFile(s.files, name+".key")
	return pki.Pair{Cert: certificate, Key: key}, errors.Join(err, keyErr)
}
