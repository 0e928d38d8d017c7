package snapshot

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"

	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/plane"
)

// The subcommands of Hangar's program that this package has.
const (
	KeepCommand = "keep-snapshots"
	FillCommand = "fill-volume"
	// IdleCommand does nothing until it is stopped.
	IdleCommand = "idle"
)

// KeeperPort is where a keeper listens.
const KeeperPort = 2383

// RunKeeper is KeepCommand.
func RunKeeper(ctx context.Context, network dial.Network, arguments []string) error {
	keeper := &Keeper{Network: network, Log: slog.Default()}
	flags := flag.NewFlagSet("hangar "+KeepCommand, flag.ContinueOnError)
	flags.StringVar(&keeper.Dir, "dir", "", "The folder for the snapshots.")
	flags.StringVar(&keeper.FilesDir, "files", "", "The folder with the certificates.")
	flags.StringVar(&keeper.Endpoint, "etcd", "", "etcd's URL.")
	flags.DurationVar(&keeper.Interval, "interval", 0, "The time between two snapshots.")
	flags.IntVar(&keeper.Keep, "keep", 0, "How many are kept.")
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", fmt.Sprint(":", KeeperPort))
	if err != nil {
		return err
	}
	return keeper.Serve(ctx, listener)
}

// RunFill is FillCommand.
func RunFill(ctx context.Context, network dial.Network, arguments []string) error {
	fill := Fill{Network: network}
	flags := flag.NewFlagSet("hangar "+FillCommand, flag.ContinueOnError)
	flags.StringVar(&fill.ID, "id", "", "The rebuild's id.")
	flags.StringVar(&fill.Snapshot, "snapshot", "", "The snapshot to restore. Without one, the store starts empty.")
	flags.Int64Var(&fill.Revision, "revision", 0, "The revision to start at.")
	flags.BoolVar(&fill.KeepsOld, "keep-old", false, "Set the former data aside, and do not delete it.")
	flags.StringVar(&fill.DataDir, "data-dir", "", "etcd's folder.")
	flags.StringVar(&fill.ScratchDir, "scratch", "", "A folder with room for the snapshot.")
	flags.StringVar(&fill.FilesDir, "files", "", "The folder with the member's certificates.")
	flags.StringVar(&fill.Member, "name", "", "The member's name.")
	flags.StringVar(&fill.PeerURL, "initial-advertise-peer-urls", "", "The member's URL for its peers.")
	flags.StringVar(&fill.Cluster, "initial-cluster", "", "Every member's name and URL.")
	flags.StringVar(&fill.Token, "initial-cluster-token", "", "The cluster's token.")
	flags.Func("keeper", "The keeper's host and port.", func(text string) (err error) {
		fill.Keeper, err = plane.ParseEndpoint(text)
		return err
	})
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	return fill.Run(ctx)
}
