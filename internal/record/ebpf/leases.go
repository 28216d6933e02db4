package ebpf

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/units"
)

// leaseTime is how long a sample's probes stay after mrtrace has last asked for them.
const leaseTime = time.Second

// placeLeased is placePlans for an allocator, whose probes must leave on time whatever becomes of mrtrace.
func (pl *placer) placeLeased(
	p *process, in code.Segment, plans []probes.Plan, placed *placement,
) map[*probes.Plan]error {
	_ = pl.programs.StartLeasing() // ahead, so that the probes are handed over at once; Lease gives the error
	began := bpf.Now()
	cpuBefore := processCPUTime()
	problems := pl.placePlans(p, in, plans, placed)

	until := pl.heapWindow.end
	if sample := p.heap.sample; sample != nil {
		until = pl.recorder.Now() + leaseTime
		sample.leasedUntil = min(sample.leasedUntil, until)
	}
	if err := pl.programs.Lease(&placed.probes, uptimeOf(pl.recorder, until)); err != nil {
		pl.recorder.WarnOnce(fmt.Sprintf("probes on malloc stay for as long as mrtrace is stopped, "+
			"as no process could be found to hold them (%v)", err))
	}

	// A stop can come between the placing and the lease.
	const idleFactor = 20
	if took := bpf.Now() - began; took > leaseTime*2 && took > idleFactor*(processCPUTime()-cpuBefore) {
		pl.recorder.WarnOnce(fmt.Sprintf("mrtrace was held up as it placed probes on malloc, "+
			"which slowed pid %d for %s", p.PID, units.Duration(took)))
	}
	return problems
}

// renewLeases keeps the probes on a process's allocators until a time.
func (pl *placer) renewLeases(p *process, until time.Duration) (err error) {
	for _, placed := range p.probes.placements {
		err = errors.Join(err, pl.programs.Renew(placed.probes, uptimeOf(pl.recorder, until)))
	}
	return err
}

// uptimeOf turns a time on the trace's clock into one on that of package bpf.
func uptimeOf(recorder *record.Recorder, t time.Duration) time.Duration {
	return time.Duration(recorder.Ledger.Header.StartUptime) + t
}

func processCPUTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t)
	return time.Duration(t.Nano())
}
