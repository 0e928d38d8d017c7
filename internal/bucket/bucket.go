package bucket

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
	"time"

	"gocloud.dev/blob"
	"k8s.io/client-go/util/cert"

	"github.com/hangar-capi/hangar/internal/dial"
)

// partSize is an upload's unit. S3 takes 10,000 of them.
const partSize = 5 << 20

// Credentials are the entries of a tenant's Secret.
type Credentials map[string][]byte

func (c Credentials) get(name string) string { return strings.TrimSpace(string(c[name])) }

func (c Credentials) need(names ...string) error {
	for _, name := range names {
		if c.get(name) == "" {
			return fmt.Errorf("it has no key %s", name)
		}
	}
	return nil
}

// A Bucket must be closed.
type Bucket struct {
	blobs     *blob.Bucket
	transport *http.Transport
	// beforeWrite tunes an upload, if the store needs that.
	beforeWrite func(as func(any) bool) error
}

// Open sends no request. Its errors are about the credentials.
func Open(ctx context.Context, network dial.Network, at URL, credentials Credentials) (b *Bucket, err error) {
	b = &Bucket{transport: &http.Transport{
		DialContext: network.DialContext, Proxy: dial.GuardProxy(network, http.ProxyFromEnvironment), TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: time.Minute,
	}}
	if ca := credentials["ca.crt"]; len(ca) > 0 {
		b.transport.TLSClientConfig.RootCAs, err = cert.NewPoolFromBytes(ca)
		if err != nil {
			return nil, errors.New("its ca.crt holds no certificate")
		}
	}
	client := &http.Client{Transport: &pacer{next: b.transport}, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	switch at.scheme {
	case "s3":
		err = b.openS3(ctx, client, at, credentials)
	case "gs":
		err = b.openGCS(ctx, client, at, credentials)
	default:
		err = b.openAzure(ctx, client, at, credentials)
	}
	if err != nil {
		return nil, err
	}
	return b, nil
}

// Close ends the bucket's connections.
func (b *Bucket) Close() {
	_ = b.blobs.Close() // it fails only if it is closed already
	b.transport.CloseIdleConnections()
}

// Upload makes the file only if write succeeds.
func (b *Bucket) Upload(ctx context.Context, path string, write func(io.Writer) error) error {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	writer, err := b.blobs.NewWriter(ctx, path, &blob.WriterOptions{ContentType: "application/octet-stream", BufferSize: partSize, MaxConcurrency: 1, BeforeWrite: b.beforeWrite})
	if err != nil {
		return err
	}
	err = write(writer)
	if err != nil {
		abort()
	}
	// When the store refuses, a write fails only with a closed pipe, and the cause comes from here.
	if closeErr := writer.Close(); closeErr != nil && (err == nil || !errors.Is(closeErr, context.Canceled)) {
		return closeErr
	}
	return err
}

// Download reads a file.
func (b *Bucket) Download(ctx context.Context, path string, read func(io.Reader) error) error {
	reader, err := b.blobs.NewReader(ctx, path, nil)
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }() // what was read has been checked
	return read(reader)
}

// Size is negative if there is no such file.
func (b *Bucket) Size(ctx context.Context, path string) (int64, error) {
	attributes, err := b.blobs.Attributes(ctx, path)
	if isNotFound(err) {
		return -1, nil
	} else if err != nil {
		return 0, err
	}
	return attributes.Size, nil
}

// A File is one entry of a bucket.
type File struct {
	Path string
	Size int64
}

// Files gives each file whose path has that start, or an error. A bucket that does not exist has none.
func (b *Bucket) Files(ctx context.Context, start string) iter.Seq2[File, error] {
	return func(yield func(File, error) bool) {
		files := b.blobs.List(&blob.ListOptions{Prefix: start})
		for {
			file, err := files.Next(ctx)
			if errors.Is(err, io.EOF) || isNotFound(err) {
				return
			}
			if err != nil {
				yield(File{}, err)
				return
			}
			if !yield(File{Path: file.Key, Size: file.Size}, nil) {
				return
			}
		}
	}
}

// List gives the paths of the first ten thousand of those.
func (b *Bucket) List(ctx context.Context, start string) (paths []string, err error) {
	const most = 10_000
	for file, err := range b.Files(ctx, start) {
		if err != nil {
			return nil, err
		}
		paths = append(paths, file.Path)
		if len(paths) == most {
			break
		}
	}
	return paths, nil
}

// Delete removes a file.
func (b *Bucket) Delete(ctx context.Context, path string) error { return b.blobs.Delete(ctx, path) }
