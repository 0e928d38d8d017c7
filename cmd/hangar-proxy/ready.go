package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"time"

	"github.com/hangar-capi/hangar/internal/nodeproxy"
)

// A statusFile holds why the proxy's last check failed, and is empty if that passed.
// The readiness probe reads it. A probe over the network could reach the proxy that this one is to replace.
type statusFile struct {
	path string
	// isWorking is what was last written.
	isWorking bool
}

var errStarting = errors.New("the proxy is starting")

func bindStatusFile(flags *flag.FlagSet) *statusFile {
	file := &statusFile{}
	flags.StringVar(&file.path, "status-file", "", "The file with the outcome of the proxy's last check.")
	return file
}

func (f *statusFile) write(outcome error) {
	var text string
	if outcome != nil {
		text = outcome.Error()
		slog.Warn("Pods have no way to the API server", "cause", text)
	} else if !f.isWorking {
		slog.Info("Pods have a way to the API server")
	}
	f.isWorking = outcome == nil

	// A file that is half written would pass for an empty one.
	next := f.path + ".next"
	err := os.WriteFile(next, []byte(text), 0o600)
	if err == nil {
		err = os.Rename(next, f.path)
	}
	if err != nil {
		slog.Error("Cannot write the status", "cause", err)
	}
}

// runReady fails unless the last check has passed, and is recent.
func runReady(_ context.Context, flags *flag.FlagSet, arguments []string) error {
	file := bindStatusFile(flags)
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	text, err := os.ReadFile(file.path)
	if err != nil {
		return err
	}
	if len(text) > 0 {
		return errors.New(string(text))
	}
	info, err := os.Stat(file.path)
	if err != nil {
		return err
	}
	if time.Since(info.ModTime()) > 3*nodeproxy.CheckInterval {
		return errors.New("the proxy has stopped checking")
	}
	return nil
}
