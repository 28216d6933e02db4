package record

import (
	"github.com/mrtrace/mrtrace/internal/host/meminfo"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// totalsSampler records what the kernel counts for the processes, their cgroups and the machine.
type totalsSampler struct {
	recorder  *Recorder
	processes *Processes
	sampler   meminfo.Sampler
}

// totalsTask takes the size of the trace, if that is in memory and so part of the totals. Otherwise it is nil.
func totalsTask(recorder *Recorder, processes *Processes, traceSize func() int64) *Task {
	t := &totalsSampler{recorder: recorder, processes: processes}
	t.sampler.OwnShared = traceSize
	return &Task{Interval: SampleInterval, RestFactor: 50, IsVital: true, Prepare: t.prepare}
}

func (t *totalsSampler) prepare() Work {
	seesNoCalls := t.recorder.Ledger.Header.Sampled
	var subjects []meminfo.Subject
	for p := range t.processes.All() {
		if p.SharesMemory {
			continue
		}
		subject := meminfo.Subject{ID: p.ID, Task: p.Thread, WithMapped: seesNoCalls}
		if p.TracerMemory != nil {
			subject.OwnShared = p.TracerMemory()
		}
		subjects = append(subjects, subject)
	}
	began := t.recorder.Now()
	return func() Apply {
		records := t.sampler.Take(began, subjects)
		return func() { t.write(records) }
	}
}

func (t *totalsSampler) write(records []trace.Record) {
	for _, record := range records {
		if sample, isSample := record.(*trace.Sample); isSample {
			t.recorder.WriteSample(sample)
		} else {
			t.recorder.Write(record)
		}
	}
}
