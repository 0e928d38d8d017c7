package backup

import (
	"context"

	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
)

// An Engine keeps a cluster's data outside Hangar's stores, as Kamaji does.
type Engine interface {
	Open(ctx context.Context) (ForeignData, error)
}

// ForeignData is what an Engine has opened.
type ForeignData struct {
	// Origin lacks the keys and the time.
	Origin
	HasOwnEncryption bool
	// CheckUnmoved fails if the engine has moved the data since.
	CheckUnmoved func() error
}

// writeForeign backs up a cluster that another engine runs. The file is like any other, so the built-in engine restores it.
func (o Order) writeForeign(ctx context.Context, progress *task.Progress) (Note, error) {
	keys, err := o.Keyring.ReadLive(ctx, o.ID)
	if err != nil {
		return Note{}, plane.AsRetry(err)
	}
	from, err := o.Engine.Open(ctx)
	if err != nil {
		return Note{}, err
	}
	defer from.Close()

	from.Keys = keys
	from.At = o.Now()
	o.HasOwnEncryption = from.HasOwnEncryption
	return o.Write(ctx, o.ownFile(), from.Origin, progress, from.CheckUnmoved)
}
