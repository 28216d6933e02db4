package damage

import (
	"bytes"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

const (
	page = 4096
	step = 250 * time.Millisecond
)

// script is the records of a made-up job of two ranks and a child.
type script struct {
	records []trace.Record
	now     time.Duration
}

func (s *script) add(records ...trace.Record) { s.records = append(s.records, records...) }

func (s *script) call(process trace.ID, op trace.Op, kind trace.Kind, e trace.Event) {
	s.now += time.Millisecond
	e.Time, e.Process, e.Op, e.Kind, e.Stack, e.Device, e.Thread = s.now, process, op, kind, 1+trace.ID(op)%3, 1, uint32(process)
	s.add(&e)
}

func (s *script) define() {
	s.add(
		&trace.Header{TraceID: "rich", Host: "n1", PageSize: page, Probed: trace.Kinds(), Launch: trace.Launch{Launcher: "mpirun", Ranks: 2}},
		&trace.Device{Name: "mlx5_0"}, &trace.Cgroup{Path: "/job", Version: 2},
		&trace.Module{Name: "libibverbs.so.1"}, &trace.Module{Name: "libucp.so.0", Version: "1.15.0"}, &trace.Module{Name: "solver", Path: "/solver", BuildID: "ab"},
		&trace.Location{Module: 1}, &trace.Location{Module: 2, Address: 1}, &trace.Location{Module: 3, Address: 2}, &trace.Location{Address: 3},
		&trace.Symbol{Location: 1, Lines: []trace.Line{{Function: "ibv_reg_mr"}}},
		&trace.Symbol{Location: 2, Lines: []trace.Line{{Function: "ucs_rcache_create_region"}}},
		&trace.Stack{Locations: []trace.ID{1, 2, 3}}, &trace.Stack{Locations: []trace.ID{1, 3}}, &trace.Stack{Locations: []trace.ID{1, 4}, End: trace.StackDropped},
		&trace.Process{PID: 10, Command: "solver", Environment: []string{"SLURM_JOB_ID=8", "SLURM_NTASKS=2", "SLURM_PROCID=0"}},
		&trace.Process{PID: 11, Command: "solver", Environment: []string{"SLURM_JOB_ID=8", "SLURM_NTASKS=2", "SLURM_PROCID=1"}},
		&trace.Library{Process: 1, Module: 1, Kind: trace.KindMR}, &trace.Library{Process: 2, Module: 1, Kind: trace.KindCUDADevice},
	)
}

// misuse has every operation, and breaks every rule.
func (s *script) misuse(base uint64) {
	at := func(i uint64) trace.Event {
		return trace.Event{Handle: base + i*page, Address: base + i*page, Length: page, Domain: 1, Context: 1, LKey: uint32(i)}
	}
	with := func(e trace.Event, flags trace.Flags, token uint64) trace.Event {
		e.Flags, e.Token, e.Descriptor = flags, token, 5
		return e
	}
	failed := func(e trace.Event, errno int32) trace.Event {
		e.Flags, e.Error = trace.FlagFailed, errno
		return e
	}
	twin := func(i uint64) trace.Event {
		e := at(10)
		e.Handle += i
		return e
	}
	for _, c := range []struct {
		process trace.ID
		op      trace.Op
		kind    trace.Kind
		event   trace.Event
	}{
		{1, trace.OpAcquire, trace.KindHost, at(0)}, {1, trace.OpAcquire, trace.KindMR, at(0)}, {1, trace.OpAcquire, trace.KindMR, twin(1)},
		{1, trace.OpAcquire, trace.KindMR, twin(2)}, {1, trace.OpAcquire, trace.KindMR, twin(3)}, {1, trace.OpAcquire, trace.KindMR, twin(4)},
		{1, trace.OpUnmap, trace.KindHost, at(0)}, {1, trace.OpReserve, trace.KindHost, at(0)}, {1, trace.OpCommit, trace.KindHost, at(0)},
		{1, trace.OpBreak, trace.KindHost, at(20)}, {1, trace.OpBreak, trace.KindHost, at(30)}, {1, trace.OpDiscard, trace.KindHost, at(21)},
		{1, trace.OpResize, trace.KindHost, trace.Event{Offset: base, Context: page, Address: base + 40*page, Length: 2 * page}},
		{1, trace.OpAcquire, trace.KindHeap, at(22)}, {1, trace.OpRelease, trace.KindHeap, at(22)},
		{1, trace.OpAdopt, trace.KindMR, at(1)}, {1, trace.OpVanish, trace.KindMR, at(1)}, {1, trace.OpChange, trace.KindMR, with(twin(4), trace.FlagNewAccess, 0)},
		{2, trace.OpImport, trace.KindMR, at(0)}, {2, trace.OpUnimport, trace.KindMR, at(0)}, {2, trace.OpRelease, trace.KindMR, at(9)},
		{1, trace.OpAcquire, trace.KindMR, failed(at(2), 12)}, {1, trace.OpCloseDomain, trace.KindMR, failed(trace.Event{Handle: 1, Domain: 1}, 16)},
		{2, trace.OpOpenContext, trace.KindCUDADevice, with(at(3), trace.FlagPrimary, 0)},
		{2, trace.OpAcquire, trace.KindCUDADevice, at(4)}, {2, trace.OpExport, trace.KindCUDADevice, with(at(4), 0, base)},
		{1, trace.OpAcquire, trace.KindCUDAIPC, with(at(5), trace.FlagImported, base)}, {1, trace.OpAcquire, trace.KindCUDAIPC, with(at(15), trace.FlagImported, 1)},
		{2, trace.OpAcquire, trace.KindMR, at(4)}, {2, trace.OpAcquire, trace.KindGDR, at(4)}, {2, trace.OpAcquire, trace.KindDMABuf, with(at(4), trace.FlagDescriptor, 0)},
		{2, trace.OpRelease, trace.KindCUDADevice, at(4)}, {2, trace.OpRelease, trace.KindCUDADevice, failed(at(4), 1)},
		{2, trace.OpAcquire, trace.KindCUDAPinned, at(6)}, {2, trace.OpAcquire, trace.KindCUDAManaged, at(7)},
		{2, trace.OpAcquire, trace.KindCUDAVMM, with(at(8), trace.FlagOutlivesContext, 0)}, {2, trace.OpMap, trace.KindCUDAVMM, at(8)},
		{2, trace.OpRetain, trace.KindCUDAVMM, at(8)}, {2, trace.OpExport, trace.KindCUDAVMM, with(at(8), trace.FlagDescriptor, base+1)},
		{2, trace.OpCopyDescriptor, trace.KindCUDAVMM, trace.Event{Handle: 5, Descriptor: 6}},
		{2, trace.OpCloseDescriptors, trace.KindCUDAVMM, trace.Event{Handle: 5, Length: 1}},
		{2, trace.OpRelease, trace.KindCUDAVMM, at(8)}, {2, trace.OpUnmap, trace.KindCUDAVMM, at(8)},
		{2, trace.OpDropContext, trace.KindCUDADevice, with(at(3), trace.FlagPrimary, 0)}, {2, trace.OpCloseContext, trace.KindMR, at(0)},
	} {
		s.call(c.process, c.op, c.kind, c.event)
	}
}

// grow leaks for some steps, and samples the totals.
func (s *script) grow(steps int) {
	for i := range steps {
		s.now += step
		s.call(1, trace.OpAcquire, trace.KindMR, trace.Event{Handle: uint64(s.now), Length: 1 << 20})
		if i%8 > 0 {
			continue
		}
		s.call(1, trace.OpAcquire, trace.KindHost, trace.Event{Address: uint64(s.now) * page, Length: 64 << 20})
		level := int64(s.now / 16)
		s.add(
			&trace.Sample{Time: s.now, Process: 1, Readings: []trace.Reading{
				{Metric: trace.MetricPinned, Value: level}, {Metric: trace.MetricAnonymous, Value: level}, {Metric: trace.MetricCgroup, Value: 1},
				{Metric: trace.MetricMemlockLimit, Value: 1 << 30}, {Metric: trace.MetricUnexplainedPinned, Value: level / 2},
			}},
			&trace.Sample{Time: s.now, Cgroup: 1, Readings: []trace.Reading{{Metric: trace.MetricShared, Value: level}, {Metric: trace.MetricMemoryLimit, Value: 1 << 31}}},
			&trace.Residency{Time: s.now, Process: 1, Sites: []trace.SiteResidency{{Stack: 2, Mapped: level, Resident: level}}},
		)
	}
	s.add(&trace.Clock{Time: s.now})
}

// richRecords has every type of record. With a checkpoint, that stands for the first half.
func richRecords(t testing.TB, checkpoint bool) []trace.Record {
	s := &script{}
	s.define()
	s.misuse(1 << 30)
	s.add(&trace.HeapWindow{Process: 1, To: s.now}, &trace.Process{Time: s.now, PID: 12, Parent: 1, Forked: true})
	s.grow(8)
	if checkpoint {
		l := ledger.New()
		for _, record := range s.records {
			if err := l.Apply(record); err != nil {
				t.Fatal(err)
			}
		}
		var out bytes.Buffer
		w := trace.NewWriter(&out)
		if l.Checkpoint(w.Write); w.Flush() != nil {
			t.Fatal("the checkpoint can't be written")
		}
		s.records = testenv.Records(t, out.Bytes())
	}
	s.add(&trace.Clock{Time: s.now})
	s.misuse(1 << 31)
	s.grow(32)
	s.add(
		&trace.MallocSample{Process: 1, From: step, To: s.now, Calls: 9, Kept: []trace.StackAmount{{Stack: 2, Amount: trace.Amount{Count: 9, Bytes: 1 << 26}}}},
		&trace.GPU{Time: s.now, Used: 1 << 30, Total: 1 << 32}, &trace.Gap{Time: s.now, Process: 3, Reason: "a gap"},
		&trace.Loss{Time: s.now, Process: 3, Calls: 1}, &trace.Exit{Time: s.now, Process: 2, WaitStatus: 9, OutOfMemory: true}, &trace.Clock{Time: s.now},
		&trace.Symbol{Location: 3, Lines: []trace.Line{{Function: "send", File: "halo.h", Number: 3}, {Function: "main", File: "halo.c", Number: 8}}},
		&trace.Clock{Time: s.now, Final: true},
	)
	return s.records
}

// fileOf ends a block at each clock, as a tracer does.
func fileOf(records []trace.Record) []byte {
	var out bytes.Buffer
	w := trace.NewWriter(&out)
	for i, record := range records {
		w.Write(record)
		if _, isClock := record.(*trace.Clock); isClock || i == 0 || i == len(records)-1 {
			_ = w.Flush() // into memory
		}
	}
	return out.Bytes()
}
