package cli

import (
	"errors"
	"math/bits"
	"runtime/debug"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/privilege"
	"github.com/mrtrace/mrtrace/internal/job/guardian"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
)

func probeHelpers() map[string]helper {
	return map[string]helper{
		guardian.Name:       {guardian.Main(bpf.OpenHolds), privilege.BPF | privilege.SysAdmin}, // for its table of holds
		bpf.SeccompTestName: {main: bpf.SeccompTest},
	}
}

// whyNoProbes returns the reason to sample instead, or an error that sampling is no answer to.
func whyNoProbes() (reason, _ error) {
	if !privilege.InFirstNamespace() {
		return errors.New("no privilege: placing probes needs the machine's real root, outside user namespaces"), nil
	} else if !privilege.MayProbe() {
		return errors.New("no privilege: placing probes needs root (as with sudo) or file capabilities"), nil
	}
	return nil, bpf.CheckMachine()
}

func (c *captureFlags) startProbing(options record.Options, attached bool) (_ session, reason, _ error) {
	// The memory is the job's, so garbage gets only a quarter of what is live.
	debug.SetGCPercent(25)
	s, err := ebpf.New(ebpf.Options{
		Options: options, RingSize: 1 << bits.Len64(uint64(c.ringSize.bytes-1)), AvoidReturnProbes: c.avoidReturnProbes, NoHold: c.noHold, Owner: c.ownerID(),
		Heap: ebpf.HeapWindow{After: time.Duration(c.heapAfter), For: time.Duration(c.heap), Never: c.heap == 0 && c.flags.Changed("heap")},
	}, attached)
	if errors.Is(err, bpf.ErrNoPrivilege) {
		return nil, err, nil
	}
	return s, nil, err
}

var checkKernel = bpf.Examine
