//go:build linux && !amd64

package main

import (
	"errors"
	"runtime"

	"github.com/mrtrace/mrtrace/internal/recorder"
)

var errNoProbes = errors.New("mrtrace has no probes for " + runtime.GOARCH)

func probeHelpers() map[string]helper { return nil }

func whyNoProbes() (reason, _ error) { return errNoProbes, nil }

func (*captureFlags) startProbing(recorder.Options, bool) (_ session, reason, _ error) {
	return nil, errNoProbes, nil
}

func checkKernel() (hasSeccompFault bool, _ error) { return false, errNoProbes }
