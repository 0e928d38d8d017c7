//go:build linux

package lab

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

const zone = ".lab.test"

// NameOf gives an address a name that resolves in the lab. Further labels may be put in front of it.
func NameOf(address netip.Addr) string {
	return "ip-" + strings.ReplaceAll(address.String(), ".", "-") + zone
}

// AddressOf resolves a name that NameOf made.
func AddressOf(name string) (netip.Addr, bool) {
	inZone, ok := strings.CutSuffix(strings.TrimSuffix(strings.ToLower(name), "."), zone)
	dashed, named := strings.CutPrefix(inZone[strings.LastIndexByte(inZone, '.')+1:], "ip-")
	address, err := netip.ParseAddr(strings.ReplaceAll(dashed, "-", "."))
	return address, ok && named && err == nil && address.Is4()
}

// ServeNames is the nodes' name server. It knows the lab's names, and says at once that no other exists.
func (l Lab) ServeNames(ctx context.Context) error {
	var socket net.PacketConn
	if err := inNetns(l.netns("net"), func() (err error) {
		socket, err = new(net.ListenConfig).ListenPacket(ctx, "udp", Gateway+":53")
		return err
	}); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	for packet := make([]byte, 4096); ; {
		size, asker, err := socket.ReadFrom(packet)
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		if reply, err := answer(packet[:size]); err == nil {
			_, _ = socket.WriteTo(reply, asker) // the asker asks again
		}
	}
}

func answer(packet []byte) ([]byte, error) {
	var query dnsmessage.Message
	if err := query.Unpack(packet); err != nil || len(query.Questions) != 1 {
		return nil, errors.Join(errors.New("not one question"), err)
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true, RecursionAvailable: true}, Questions: query.Questions}
	question := query.Questions[0]
	if address, known := AddressOf(question.Name.String()); !known {
		reply.RCode = dnsmessage.RCodeNameError
	} else if question.Type == dnsmessage.TypeA {
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 5},
			Body:   &dnsmessage.AResource{A: address.As4()},
		}}
	}
	return reply.Pack()
}
