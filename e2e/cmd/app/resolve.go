package main

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	queryPause = 50 * time.Millisecond
	// patience is how many queries later an answer counts as lost.
	patience = 100
)

// resolve asks the cluster's DNS from one port, as nginx does. Connection tracking then holds it to one pod, so it meets any gap at that pod's end.
// A gap is two lost answers in a row. One alone may have been on its way when kube-proxy moved the port to another pod.
func resolve(name string) error {
	question, nameErr := dnsmessage.NewName(name + ".")
	server, dialErr := net.Dial("udp", "kube-dns.kube-system.svc:53") //nolint:noctx // the program has no context
	if err := errors.Join(nameErr, dialErr); err != nil {
		return err
	}
	var answered sync.Map
	go noteAnswers(server, &answered)

	wasLost := false
	for count := 0; ; count++ {
		query := dnsmessage.Message{
			Header:    dnsmessage.Header{ID: uint16(count)},
			Questions: []dnsmessage.Question{{Name: question, Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}},
		}
		packed, err := query.Pack()
		if err != nil {
			return err
		}
		_, _ = server.Write(packed) // a query that is not sent gets no answer
		time.Sleep(queryPause)
		if count < patience {
			continue
		}
		_, isAnswered := answered.LoadAndDelete(uint16(count - patience))
		if wasLost && !isAnswered {
			fmt.Println("gap at", time.Now().Add(-patience*queryPause).Format(time.StampMilli))
		}
		if isAnswered && count%patience == 0 {
			fmt.Println("answered")
		}
		wasLost = !isAnswered
	}
}

// noteAnswers stores the id of each query that gets an address.
func noteAnswers(server net.Conn, answered *sync.Map) {
	packed := make([]byte, 512)
	for {
		var answer dnsmessage.Message
		size, err := server.Read(packed)
		if err == nil && answer.Unpack(packed[:size]) == nil && len(answer.Answers) > 0 {
			answered.Store(answer.ID, true)
		}
	}
}
