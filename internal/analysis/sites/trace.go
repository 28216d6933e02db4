// Package sites is the second stage of the analysis. It lays a ledger out for judging: a [Trace] has
// processes, a [Process] has an [Account] for each kind of memory, and an account has a [Site] for
// each stack that acquired. Stacks are resolved, and each account knows how well it was watched.
//
// The values are plain data that point only downwards. Later stages read them and don't change them.
package sites

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/replay"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Trace is what one trace says. All times count from its start.
type Trace struct {
	Header *trace.Header
	// Now is how far it goes.
	Now time.Duration
	// Damage is why it could not be read to its end, or nil.
	Damage error
	// Finished says that the tracer stopped in good order.
	Finished bool
	// Lost counts the events that could not be recorded, and Unknown those of a newer mrtrace.
	Lost    trace.Loss
	Unknown int64
	// HiddenPythons are the versions of the interpreters whose frames could not be read.
	HiddenPythons []string

	Node *Node
	// Cgroups are by their numbers in the trace. The first stands for the machine.
	Cgroups []*Cgroup
	// Processes are those that are worth reporting.
	Processes []*Process
	// Heaps are those of all processes whose allocator was sampled.
	Heaps []*SampledHeap
}

// Node is the machine that a trace was taken on.
type Node struct {
	Host     string
	PageSize int64
	Samples  ledger.Samples
	// GPU is what nvidia-smi said when most was in use, or nil.
	GPU *trace.GPU
	// Devices are by their numbers in the trace. The first stands for none, and has no name.
	Devices []Device
}

// Device is an adapter or a GPU.
type Device struct {
	Name    string
	Samples ledger.Samples
}

// Cgroup is a group of processes whose memory the kernel adds up.
type Cgroup struct {
	trace.Cgroup
	// IsMachine says that it stands for the whole machine, for the processes that no cgroup limits.
	IsMachine bool
	Samples   ledger.Samples
}

// Period is a stretch of a trace.
type Period struct{ Start, End time.Duration }

// Length returns how long it is.
func (p Period) Length() time.Duration { return p.End - p.Start }

// Collect lays out a trace that has been read.
func Collect(t *replay.Trace) *Trace {
	result := &Trace{
		Header:   t.Header,
		Now:      t.Now,
		Damage:   t.Damage,
		Finished: t.Finished,
		Lost:     t.Lost,
		Unknown:  t.Unknown,
		Node:     nodeOf(t.Ledger),
	}
	for _, module := range t.Modules {
		if module.HidesScripts {
			result.HiddenPythons = append(result.HiddenPythons, module.Version)
		}
	}
	for id, cgroup := range t.Cgroups {
		samples := t.CgroupSamples(trace.ID(id))
		result.Cgroups = append(result.Cgroups, &Cgroup{Cgroup: cgroup, IsMachine: id == 0, Samples: samples})
	}
	recording := recordingOf(t.Ledger)
	unplaced := t.UnplacedLoss()
	nearest := map[trace.ID]*Process{} // each process, or else its Parent
	for _, p := range t.Processes[1:] {
		heap := sampledHeapOf(p, t.StackTable)
		if heap != nil {
			result.Heaps = append(result.Heaps, heap)
		}
		nearest[p.ID] = nearest[p.Parent]
		if !isWorthReporting(p, t.Start) {
			continue
		}
		process := processOf(p, t.Ledger)
		process.Parent = nearest[p.Parent]
		nearest[p.ID] = process
		process.Recording = recording
		process.Cgroup = result.Cgroups[t.CgroupOf(p)]
		process.Heap = heap
		process.Faults = faultsOf(p.PageFaults, t.StackTable)
		for _, kind := range kindsOf(p) {
			process.Accounts = append(process.Accounts, accountOf(t, p, kind, unplaced))
		}
		result.Processes = append(result.Processes, process)
	}
	return result
}

func nodeOf(l *ledger.Ledger) *Node {
	node := &Node{Host: l.Header.Host, PageSize: int64(l.Header.PageSize), Samples: l.MachineSamples(), GPU: l.GPU}
	for id, device := range l.Devices {
		node.Devices = append(node.Devices, Device{Name: device.Name, Samples: l.DeviceSamples(trace.ID(id))})
	}
	return node
}
