//go:build linux && !amd64 && !arm64

package cli

import (
	"errors"
	"runtime"

	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record"
)

// These stand in for the functions of probes_linux.go, on machines where mrtrace can only sample.

var errNoProbes = errors.New("mrtrace has no probes for " + runtime.GOARCH)

func probeHelpers() map[string]helper { return nil }

func whyNoProbes() (reason, err error) { return errNoProbes, nil }

func (*captureFlags) loadProbes(bool) (record.Tracker, error) { return nil, errNoProbes }

func isAnsweredBySampling(error) bool { return false }

func checkKernel() (hasSeccompFault bool, err error) { return false, errNoProbes }

func faultSource(*launch.User) (record.Source, error) {
	return nil, errors.New("mrtrace can't unwind stacks on " + runtime.GOARCH)
}

func (*captureFlags) connectGate(record.Tracker) {}
