//go:build linux && !amd64

package cli

import (
	"errors"
	"runtime"

	"github.com/mrtrace/mrtrace/internal/record"
)

var errNoProbes = errors.New("mrtrace has no probes for " + runtime.GOARCH)

func probeHelpers() map[string]helper { return nil }

func whyNoProbes() (reason, _ error) { return errNoProbes, nil }

func (*captureFlags) startProbing(record.Options, bool) (_ session, reason, _ error) {
	return nil, errNoProbes, nil
}

func checkKernel() (hasSeccompFault bool, _ error) { return false, errNoProbes }
