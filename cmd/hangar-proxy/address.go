package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
)

const (
	// device holds the address. It is a bridge with no port, which every kernel that runs containers can make.
	// On lo, the address would be ignored by Cilium, and become the source of the kubelet's probes.
	// Calico takes a node's address from the first device that it finds, unless its name starts like this.
	device = "dummy-hangar"

	// repairInterval is how soon the address is back after a network manager has removed it.
	repairInterval = 10 * time.Second

	// These are Linux's. The program is built for other systems too, by go vet.
	everyFamily      = 0
	noDuplicateCheck = 0x02
)

// runAddress keeps the address on the worker. It leaves it there when it ends, since the next proxy is already using it.
func runAddress(ctx context.Context, flags *flag.FlagSet, arguments []string) error {
	var address netip.Addr
	flags.TextVar(&address, "address", netip.Addr{}, "The IP address to keep.")
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	for {
		if err := keepAddress(address); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(repairInterval):
		}
	}
}

func keepAddress(address netip.Addr) error {
	link, err := bringUpDevice()
	if err != nil {
		return fmt.Errorf("making the device %s: %w", device, err)
	}
	present, err := netlink.AddrList(nil, everyFamily)
	if errors.Is(err, netlink.ErrDumpInterrupted) { // a pod has come or gone meanwhile
		return keepAddress(address)
	}
	if err != nil {
		return fmt.Errorf("listing the worker's addresses: %w", err)
	}
	for _, one := range present {
		switch {
		case !one.Contains(address.AsSlice()):
		case one.LinkIndex == link.Attrs().Index:
			return nil
		default:
			return fmt.Errorf("%s lies in the worker's own network %s: set spec.addons.nodeProxy.address to another", address, one.IPNet)
		}
	}

	slog.Info("Adding the address", "address", address, "device", device)
	alone := &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(address.BitLen(), address.BitLen())}
	// Its scope is global, or Cilium would send its packets out of the worker.
	if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: alone, Flags: noDuplicateCheck}); err != nil {
		return fmt.Errorf("adding %s to %s: %w", address, device, err)
	}
	return nil
}

func bringUpDevice() (netlink.Link, error) {
	link, err := netlink.LinkByName(device)
	if _, isMissing := errors.AsType[netlink.LinkNotFoundError](err); isMissing {
		attributes := netlink.NewLinkAttrs()
		attributes.Name = device
		link = &netlink.Bridge{LinkAttrs: attributes}
		err = netlink.LinkAdd(link)
	}
	if err != nil {
		return nil, err
	}
	return link, netlink.LinkSetUp(link)
}
