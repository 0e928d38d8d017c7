package main

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
)

const (
	// onePath is a small object, and largePath the list that the benchmark has filled.
	onePath   = "/api/v1/namespaces/default/configmaps/kube-root-ca.crt"
	largePath = "/api/v1/namespaces/default/configmaps?resourceVersion=0"
	// mediumPath is an object of several TLS records, which makes a proxy's buffers grow.
	mediumPath = "/api/v1/namespaces/default/configmaps/medium"
	watchPath  = "/api/v1/namespaces/default/pods?watch=true&fieldSelector=metadata.name=none"
)

// ownConnection gives a client that shares its connection with no other. It speaks HTTP/2, as client-go does, and takes no compression.
func ownConnection(config *rest.Config) (client *http.Client, closeIdle func(), err error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, nil, err
	}
	transport := &http.Transport{TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true, DisableCompression: true}
	withToken, err := rest.HTTPWrappersForConfig(config, transport)
	return &http.Client{Transport: withToken}, transport.CloseIdleConnections, err
}

// open asks for protobuf, which costs the API server least, and so shows a proxy's cost most.
func open(client *http.Client, url string) (io.ReadCloser, error) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/vnd.kubernetes.protobuf")
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close() // the status says it all
		return nil, fmt.Errorf("%s answers %s", url, response.Status)
	}
	return response.Body, nil
}

func fetch(client *http.Client, url string) (size int64, err error) {
	body, err := open(client, url)
	if err != nil {
		return 0, err
	}
	defer func() { _ = body.Close() }() // it has been read
	return io.Copy(io.Discard, body)
}

// race takes turns between the two ways, so that a machine's changing load falls on both alike.
func race(router string) error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	servers := []string{config.Host, "https://" + router}
	var clients []*http.Client
	for _, server := range servers {
		client, _, err := ownConnection(config)
		if err == nil {
			_, err = fetch(client, server+onePath)
		}
		if err != nil {
			return err
		}
		clients = append(clients, client)
	}
	// compare gives the median time of each way, and the size of a reply.
	compare := func(path string, rounds int) (proxied, straight time.Duration, size int64, err error) {
		times := make([][]time.Duration, len(servers))
		for range rounds {
			for way, server := range servers {
				start := time.Now()
				if size, err = fetch(clients[way], server+path); err != nil {
					return 0, 0, 0, err
				}
				times[way] = append(times[way], time.Since(start))
			}
		}
		slices.Sort(times[0])
		slices.Sort(times[1])
		return times[0][rounds/2], times[1][rounds/2], size, nil
	}

	for _, one := range [][2]string{{"the store", onePath}, {"the API server's cache", onePath + "?resourceVersion=0"}} {
		proxied, straight, _, err := compare(one[1], 3000)
		if err != nil {
			return err
		}
		fmt.Printf("one object from %s, on an open connection: %.2f times the median, %d µs against %d µs\n",
			one[0], proxied.Seconds()/straight.Seconds(), proxied.Microseconds(), straight.Microseconds())
	}
	proxied, straight, size, err := compare(largePath, 21)
	if err != nil {
		return err
	}
	mebibytes := float64(size) / (1 << 20)
	fmt.Printf("a list of %.0f MiB: %.2f of the throughput, %.0f MiB/s against %.0f MiB/s\n", mebibytes, straight.Seconds()/proxied.Seconds(), mebibytes/proxied.Seconds(), mebibytes/straight.Seconds())
	return nil
}

// hold reads an object on each connection, and then leaves a watch open on it, as a controller does.
func hold(text string) error {
	count, err := strconv.Atoi(text)
	if err != nil {
		return err
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	var opening errgroup.Group
	opening.SetLimit(4)
	for range count {
		opening.Go(func() error {
			client, _, err := ownConnection(config)
			if err == nil {
				_, err = fetch(client, config.Host+mediumPath)
			}
			if err == nil {
				_, err = open(client, config.Host+watchPath)
			}
			return err
		})
	}
	if err := opening.Wait(); err != nil {
		return err
	}
	fmt.Println("holding", count)
	time.Sleep(time.Hour)
	return nil
}
