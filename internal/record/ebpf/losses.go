package ebpf

import (
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// lossCounter records what the programs found no room for.
type lossCounter struct {
	programs        *bpf.Programs
	recorder        *record.Recorder
	processes       *processTable
	catchUp         func()
	onLifecycleLoss func()

	reported bpf.Losses
}

// report writes what the counters have gained. Calls go to the process that lost them.
func (c *lossCounter) report() {
	losses, err := c.programs.Losses()
	if err != nil || losses == c.reported {
		return
	}
	c.catchUp() // so that a process's count is not taken for that of the program before it
	for pid, lost := range c.programs.Followed() {
		if p := c.processes.find(pid); p != nil {
			writeLost(c.recorder, p, lost)
		}
	}
	rest := lossBeyond(c.recorder.Ledger.Lost, losses.Lost)
	rest.Time = c.recorder.Now()
	rest.Lifecycle = losses.Lifecycle - c.reported.Lifecycle
	if rest.Total() > 0 {
		c.recorder.Write(&rest)
	}
	c.reported = losses
	if rest.Lifecycle > 0 {
		c.onLifecycleLoss()
	}
	c.recorder.WarnOnce("events are being lost, as the job makes calls faster than mrtrace reads them; " +
		"the report counts them. A larger --ring-size absorbs longer bursts")
}

// writeLost takes all that a process has lost since its exec, and writes what the trace lacks of that.
func writeLost(recorder *record.Recorder, p *process, total bpf.Lost) {
	more := lossBeyond(recorder.Ledger.Processes[p.ID].Lost, total)
	if more.Total() > 0 {
		more.Time = recorder.Now()
		more.Process = p.ID
		recorder.Write(&more)
	}
}

func lossBeyond(known trace.Loss, total bpf.Lost) trace.Loss {
	return trace.Loss{Calls: max(total.Calls-known.Calls, 0), Syscalls: max(total.Syscalls-known.Syscalls, 0)}
}
