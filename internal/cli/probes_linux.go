//go:build amd64 || arm64

package cli

import (
	"errors"
	"math/bits"
	"runtime/debug"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/privilege"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/guardian"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/lease"
	"github.com/mrtrace/mrtrace/internal/record/faults"
)

// probeHelpers are the copies of mrtrace that only probing starts, by their program names.
func probeHelpers() map[string]helper {
	return map[string]helper{
		guardian.Name:       {main: guardian.Main(bpf.OpenHolds), keeps: guardian.Capabilities},
		lease.Name:          {main: lease.Main},
		bpf.SeccompTestName: {main: bpf.SeccompTest},
	}
}

// whyNoProbes returns the reason to sample instead, or an error that sampling is no answer to.
func whyNoProbes() (reason, err error) {
	if !proc.InInitialUserNamespace() {
		return errors.New("no privilege: placing probes needs the machine's real root, outside user namespaces"), nil
	}
	if !privilege.MayProbe() {
		return errors.New("no privilege: placing probes needs root (as with sudo) or file capabilities"), nil
	}
	return nil, bpf.CheckMachine()
}

// loadProbes returns the eBPF source.
func (c *captureFlags) loadProbes(attached bool) (record.Tracker, error) {
	// The memory is the job's, so garbage gets only a quarter of what is live.
	debug.SetGCPercent(25)
	source, err := ebpf.Load(ebpf.Options{
		RingSize:          nextPowerOfTwo(c.ringSize.bytes),
		ForOneRank:        c.launch.IsPart && !attached,
		AvoidReturnProbes: c.avoidReturnProbes,
		NoHold:            c.noHold,
		Unprivileged:      c.ownerID() != nil,
		Heap: ebpf.HeapOptions{
			After: time.Duration(c.heapAfter),
			For:   time.Duration(c.heap),
			Never: c.heap == 0 && c.flags.Changed("heap"),
		},
	})
	if err != nil {
		return nil, err
	}
	libraryStandsIn := c.library.job != nil && c.library.obstacle == nil && !c.requireProbes
	if libraryStandsIn && isOneOfMany() && source.RemovesProbesSlowly() {
		source.Close()
		return nil, errSlowRemoval
	}
	return source, nil
}

var errSlowRemoval = errors.New("this kernel would take minutes to remove the probes of a tracer for each rank")

// connectGate has the preloaded library wait for the probes. Without that, the guardian holds the job.
func (c *captureFlags) connectGate(probes record.Tracker) {
	if !c.library.isLoaded || c.noHold {
		return
	}
	if g, err := c.library.folder.OpenGate(c.library.user); err == nil {
		probes.(*ebpf.Source).UseGate(g)
	}
}

// nextPowerOfTwo returns the least that is not below n.
func nextPowerOfTwo(n int64) uint32 { return 1 << bits.Len64(uint64(n-1)) }

// isAnsweredBySampling reports whether the capture can go on without probes after an error of loadProbes.
func isAnsweredBySampling(err error) bool {
	return errors.Is(err, bpf.ErrNoPrivilege) || errors.Is(err, errSlowRemoval)
}

// checkKernel is the doctor's test of the kernel.
func checkKernel() (hasSeccompFault bool, err error) { return bpf.Examine() }

// faultSource returns the source that samples page faults, or why this user may not.
func faultSource(owner *launch.User) (record.Source, error) {
	return faults.New(owner), faults.Allowed()
}
