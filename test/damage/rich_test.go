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
	e.Time = s.now
	e.Process = process
	e.Thread = uint32(process)
	e.Op = op
	e.Kind = kind
	e.Stack = 1 + trace.ID(op)%3
	e.Device = 1
	s.add(&e)
}

func (s *script) define() {
	rank := func(pid uint32, number string) *trace.Process {
		environment := []string{"SLURM_JOB_ID=8", "SLURM_NTASKS=2", "SLURM_PROCID=" + number}
		return &trace.Process{PID: pid, Command: "solver", Environment: environment}
	}
	launch := trace.Launch{Launcher: "mpirun", Ranks: 2}
	s.add(
		&trace.Header{TraceID: "rich", Host: "n1", PageSize: page, Probed: trace.Kinds(), Launch: launch},
		&trace.Device{Name: "mlx5_0"},
		&trace.Cgroup{Path: "/job", Version: 2},
		&trace.Module{Name: "libibverbs.so.1"},
		&trace.Module{Name: "libucp.so.0", Version: "1.15.0"},
		&trace.Module{Name: "solver", Path: "/solver", BuildID: "ab"},
		&trace.Location{Module: 1},
		&trace.Location{Module: 2, Address: 1},
		&trace.Location{Module: 3, Address: 2},
		&trace.Location{Address: 3},
		&trace.Symbol{Location: 1, Lines: []trace.Line{{Function: "ibv_reg_mr"}}},
		&trace.Symbol{Location: 2, Lines: []trace.Line{{Function: "ucs_rcache_create_region"}}},
		&trace.Stack{Locations: []trace.ID{1, 2, 3}},
		&trace.Stack{Locations: []trace.ID{1, 3}},
		&trace.Stack{Locations: []trace.ID{1, 4}, End: trace.StackDropped},
		rank(10, "0"),
		rank(11, "1"),
		&trace.Library{Process: 1, Module: 1, Kind: trace.KindMR},
		&trace.Library{Process: 2, Module: 1, Kind: trace.KindCUDADevice},
	)
}

// arena is an address from which pages are numbered.
type arena uint64

// at returns the arguments of a call about one page.
func (a arena) at(i uint64) trace.Event {
	address := uint64(a) + i*page
	return trace.Event{Handle: address, Address: address, Length: page, Domain: 1, Context: 1, LKey: uint32(i)}
}

// twin is about the same page for any i, but has a handle of its own.
func (a arena) twin(i uint64) trace.Event {
	e := a.at(10)
	e.Handle += i
	return e
}

// sharedDescriptor is the descriptor of any call that has one.
const sharedDescriptor = 5

func with(e trace.Event, flags trace.Flags, token uint64) trace.Event {
	e.Flags = flags
	e.Token = token
	e.Descriptor = sharedDescriptor
	return e
}

func failed(e trace.Event, status int32) trace.Event {
	e.Flags = trace.FlagFailed
	e.Error = status
	return e
}

// misuse has every operation, and breaks every rule.
func (s *script) misuse(a arena) {
	s.misuseHost(a)
	s.misuseVerbs(a)
	s.misuseCUDA(a)
	s.call(2, trace.OpCloseContext, trace.KindMR, a.at(0))
}

func (s *script) misuseHost(a arena) {
	s.call(1, trace.OpAcquire, trace.KindHost, a.at(0))
	s.call(1, trace.OpAcquire, trace.KindMR, a.at(0))
	for i := range uint64(4) {
		s.call(1, trace.OpAcquire, trace.KindMR, a.twin(1+i))
	}
	// The first region's memory is freed, and its address reused.
	s.call(1, trace.OpUnmap, trace.KindHost, a.at(0))
	s.call(1, trace.OpReserve, trace.KindHost, a.at(0))
	s.call(1, trace.OpCommit, trace.KindHost, a.at(0))

	s.call(1, trace.OpBreak, trace.KindHost, a.at(20))
	s.call(1, trace.OpBreak, trace.KindHost, a.at(30))
	s.call(1, trace.OpDiscard, trace.KindHost, a.at(21))
	moved := trace.Event{Offset: a.at(0).Address, Context: page, Address: a.at(40).Address, Length: 2 * page}
	s.call(1, trace.OpResize, trace.KindHost, moved)
	s.call(1, trace.OpAcquire, trace.KindHeap, a.at(22))
	s.call(1, trace.OpRelease, trace.KindHeap, a.at(22))
}

func (s *script) misuseVerbs(a arena) {
	const (
		noMemory = 12 // ENOMEM
		busy     = 16 // EBUSY
	)
	s.call(1, trace.OpAdopt, trace.KindMR, a.at(1))
	s.call(1, trace.OpVanish, trace.KindMR, a.at(1))
	s.call(1, trace.OpChange, trace.KindMR, with(a.twin(4), trace.FlagNewAccess, 0))
	s.call(2, trace.OpImport, trace.KindMR, a.at(0))
	s.call(2, trace.OpUnimport, trace.KindMR, a.at(0))
	s.call(2, trace.OpRelease, trace.KindMR, a.at(9))
	s.call(1, trace.OpAcquire, trace.KindMR, failed(a.at(2), noMemory))
	s.call(1, trace.OpCloseDomain, trace.KindMR, failed(trace.Event{Handle: 1, Domain: 1}, busy))
}

func (s *script) misuseCUDA(a arena) {
	const (
		invalidValue = 1 // CUDA_ERROR_INVALID_VALUE
		foreignToken = 1 // which no export has
	)
	token := uint64(a)
	context := with(a.at(3), trace.FlagPrimary, 0)
	s.call(2, trace.OpOpenContext, trace.KindCUDADevice, context)

	// A buffer is shared in every way, and then freed twice.
	buffer := a.at(4)
	s.call(2, trace.OpAcquire, trace.KindCUDADevice, buffer)
	s.call(2, trace.OpExport, trace.KindCUDADevice, with(buffer, 0, token))
	s.call(1, trace.OpAcquire, trace.KindCUDAIPC, with(a.at(5), trace.FlagImported, token))
	s.call(1, trace.OpAcquire, trace.KindCUDAIPC, with(a.at(15), trace.FlagImported, foreignToken))
	s.call(2, trace.OpAcquire, trace.KindMR, buffer)
	s.call(2, trace.OpAcquire, trace.KindGDR, buffer)
	s.call(2, trace.OpAcquire, trace.KindDMABuf, with(buffer, trace.FlagDescriptor, 0))
	s.call(2, trace.OpRelease, trace.KindCUDADevice, buffer)
	s.call(2, trace.OpRelease, trace.KindCUDADevice, failed(buffer, invalidValue))

	s.call(2, trace.OpAcquire, trace.KindCUDAPinned, a.at(6))
	s.call(2, trace.OpAcquire, trace.KindCUDAManaged, a.at(7))

	// A retain and a copied descriptor keep VMM memory alive.
	vmm := a.at(8)
	s.call(2, trace.OpAcquire, trace.KindCUDAVMM, with(vmm, trace.FlagOutlivesContext, 0))
	s.call(2, trace.OpMap, trace.KindCUDAVMM, vmm)
	s.call(2, trace.OpRetain, trace.KindCUDAVMM, vmm)
	s.call(2, trace.OpExport, trace.KindCUDAVMM, with(vmm, trace.FlagDescriptor, token+1))
	s.call(2, trace.OpCopyDescriptor, trace.KindCUDAVMM, trace.Event{Handle: sharedDescriptor, Descriptor: 6})
	s.call(2, trace.OpCloseDescriptors, trace.KindCUDAVMM, trace.Event{Handle: sharedDescriptor, Length: 1})
	s.call(2, trace.OpRelease, trace.KindCUDAVMM, vmm)
	s.call(2, trace.OpUnmap, trace.KindCUDAVMM, vmm)

	s.call(2, trace.OpDropContext, trace.KindCUDADevice, context)
}

// grow leaks for some steps, and samples the totals.
func (s *script) grow(steps int) {
	const stepsPerSample = 8
	for i := range steps {
		s.now += step
		s.call(1, trace.OpAcquire, trace.KindMR, trace.Event{Handle: uint64(s.now), Length: 1 << 20})
		if i%stepsPerSample == 0 {
			s.call(1, trace.OpAcquire, trace.KindHost, trace.Event{Address: uint64(s.now) * page, Length: 64 << 20})
			s.sample(int64(s.now / 16))
		}
	}
	s.add(&trace.Clock{Time: s.now})
}

func (s *script) sample(level int64) {
	s.add(
		&trace.Sample{Time: s.now, Process: 1, Readings: []trace.Reading{
			{Metric: trace.MetricPinned, Value: level},
			{Metric: trace.MetricAnonymous, Value: level},
			{Metric: trace.MetricCgroup, Value: 1},
			{Metric: trace.MetricMemlockLimit, Value: 1 << 30},
			{Metric: trace.MetricUnexplainedPinned, Value: level / 2},
		}},
		&trace.Sample{Time: s.now, Cgroup: 1, Readings: []trace.Reading{
			{Metric: trace.MetricShared, Value: level},
			{Metric: trace.MetricMemoryLimit, Value: 1 << 31},
		}},
		&trace.Residency{Time: s.now, Process: 1, Sites: []trace.SiteResidency{
			{Stack: 2, Mapped: level, Resident: level},
		}},
	)
}

// replaceByCheckpoint does to the records so far what --max-size does.
func (s *script) replaceByCheckpoint(t testing.TB) {
	l := ledger.New()
	for _, record := range s.records {
		if err := l.Apply(record); err != nil {
			t.Fatal(err)
		}
	}
	var out bytes.Buffer
	w := trace.NewWriter(&out)
	l.Checkpoint(w.Write)
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	s.records = testenv.Records(t, out.Bytes())
}

// finish adds the types of record that the trace still lacks. Names come last, as they do from a tracer.
func (s *script) finish() {
	kept := []trace.StackAmount{{Stack: 2, Amount: trace.Amount{Count: 9, Bytes: 1 << 26}}}
	s.add(
		&trace.MallocSample{Process: 1, From: step, To: s.now, Calls: 9, Kept: kept},
		&trace.GPU{Time: s.now, Used: 1 << 30, Total: 1 << 32},
		&trace.Gap{Time: s.now, Process: 3, Reason: "a gap"},
		&trace.Loss{Time: s.now, Process: 3, Calls: 1},
		&trace.Exit{Time: s.now, Process: 2, WaitStatus: 9, OutOfMemory: true},
		&trace.Clock{Time: s.now},
		&trace.Symbol{Location: 3, Lines: []trace.Line{
			{Function: "send", File: "halo.h", Number: 3},
			{Function: "main", File: "halo.c", Number: 8},
		}},
		&trace.Clock{Time: s.now, Final: true},
	)
}

// richRecords has every type of record. With a checkpoint, that stands for the first half.
func richRecords(t testing.TB, checkpoint bool) []trace.Record {
	s := &script{}
	s.define()
	s.misuse(1 << 30)
	s.add(&trace.HeapWindow{Process: 1, To: s.now}, &trace.Process{Time: s.now, PID: 12, Parent: 1, Forked: true})
	s.grow(8)
	if checkpoint {
		s.replaceByCheckpoint(t)
	}
	s.add(&trace.Clock{Time: s.now})
	s.misuse(1 << 31)
	s.grow(32)
	s.finish()
	return s.records
}
