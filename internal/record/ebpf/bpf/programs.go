// Package bpf loads the programs in bpf/, places them on functions and reads
// their records. Nothing is pinned, so the kernel removes all of it when
// mrtrace ends, however it ends.
package bpf

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"github.com/cilium/ebpf/rlimit"

	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
)

// Programs is the loaded programs and their maps. Only Wake may be called
// while another method runs.
type Programs struct {
	spec        *ebpf.CollectionSpec
	types       *btf.Cache
	collection  *ebpf.Collection
	variants    map[variant]*ebpf.Collection
	sites       map[genSite]uint32
	hasMulti    bool
	tracepoints []link.Link
	remover     remover

	ring   *ringbuf.Reader
	sample ringbuf.Record
	call   Syscall
	blocks map[uint32][]genBlockRecord // by thread, until its call arrives
}

// Size is what the maps have room for. The kernel allocates all of it at once.
type Size struct {
	Ring       uint32 // a power of two
	ForOneRank bool
}

func (s Size) entries() map[string]uint32 {
	if s.ForOneRank {
		return map[string]uint32{genMapRing: s.Ring, genMapProcesses: 4096, genMapFacts: 4096, genMapThreads: 320, genMapDescriptors: 16384, genMapRules: 16384}
	}
	return map[string]uint32{genMapRing: s.Ring, genMapProcesses: 32768, genMapFacts: 32768, genMapThreads: 2048, genMapDescriptors: 131072, genMapRules: 65536}
}

// Load raises this process's memlock limit on kernels before 5.11, so a job must be forked first.
func Load(size Size) (_ *Programs, err error) {
	p := &Programs{types: btf.NewCache(), variants: map[variant]*ebpf.Collection{}, sites: map[genSite]uint32{}, blocks: map[uint32][]genBlockRecord{}}
	defer func() {
		if err != nil {
			p.Close()
			err = explain(err)
		}
	}()
	namespace, err := os.Stat("/proc/self/ns/pid")
	if err != nil {
		return nil, err
	}
	_ = rlimit.RemoveMemlock() // if the limit matters, creating the maps says so
	if p.spec, err = loadGen(); err != nil {
		return nil, err
	}
	for name, entries := range size.entries() {
		p.spec.Maps[name].MaxEntries = entries
	}
	if err := errors.Join(
		p.spec.Variables[genVarRingSize].Set(uint64(size.Ring)),
		p.spec.Variables[genVarMostThreads].Set(uint64(p.spec.Maps[genMapThreads].MaxEntries)),
		p.spec.Variables[genVarPidNamespace].Set(uint32(namespace.Sys().(*syscall.Stat_t).Ino)),
	); err != nil {
		return nil, err
	}

	shared := p.spec.Copy()
	delete(shared.Programs, genProgOnEntry)
	delete(shared.Programs, genProgOnReturn)
	if p.collection, err = ebpf.NewCollectionWithOptions(shared, ebpf.CollectionOptions{Cache: p.types}); err != nil {
		return nil, err
	}
	if err := p.loadProbePrograms(); err != nil {
		return nil, err
	}
	if p.ring, err = ringbuf.NewReader(p.collection.Maps[genMapRing]); err != nil {
		return nil, err
	}
	for _, name := range []string{genProgOnExit, genProgOnExec, genProgOnFork, genProgOnSyscallExit} {
		tracepoint, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: p.spec.Programs[name].AttachTo, Program: p.collection.Programs[name]})
		if err != nil {
			return nil, fmt.Errorf("attaching to %s: %w", p.spec.Programs[name].AttachTo, err)
		}
		p.tracepoints = append(p.tracepoints, tracepoint)
	}
	return p, nil
}

// Backlog is the number of probes that the kernel has still to take out one by one.
func (p *Programs) Backlog() int { return p.remover.backlog() }

// Close waits until every probe that was removed has left the kernel.
func (p *Programs) Close() {
	p.remover.closeTogether(p.tracepoints)
	p.remover.wait()
	if p.ring != nil {
		_ = p.ring.Close()
	}
	for _, loaded := range p.variants {
		loaded.Close()
	}
	if p.collection != nil {
		p.collection.Close()
	}
}

// Follow starts to record a process and the children that it forks from now
// on. It returns false if the process is followed already.
func (p *Programs) Follow(pid int) (bool, error) {
	err := p.collection.Maps[genMapProcesses].Update(uint32(pid), genProcess{Layout: uint64(Now())}, ebpf.UpdateNoExist)
	if errors.Is(err, ebpf.ErrKeyExist) {
		return false, nil
	}
	return err == nil, err
}

// Forget stops recording a process.
func (p *Programs) Forget(pid int) {
	_ = p.collection.Maps[genMapProcesses].Delete(uint32(pid))
	_ = p.collection.Maps[genMapFacts].Delete(uint32(pid))
}

// Follows reports whether a process is followed, which ends with its exit.
func (p *Programs) Follows(pid int) bool {
	var process genProcess
	return p.collection.Maps[genMapProcesses].Lookup(uint32(pid), &process) == nil
}

// LostBy returns what a process has lost since its exec.
func (p *Programs) LostBy(pid int) Lost {
	var process genProcess
	_ = p.collection.Maps[genMapProcesses].Lookup(uint32(pid), &process)
	return lostOf(process.Lost)
}

// Followed returns the followed processes, with what each has lost since its exec.
func (p *Programs) Followed() map[int]Lost {
	followed := map[int]Lost{}
	var pid uint32
	var process genProcess
	for entries := p.collection.Maps[genMapProcesses].Iterate(); entries.Next(&pid, &process); {
		followed[int(pid)] = lostOf(process.Lost)
	}
	return followed
}

// Describe tells the programs which thread a process's probes are tied to, and where its errno is.
func (p *Programs) Describe(pid, anchor int, errnoSlot uint64) error {
	return p.collection.Maps[genMapFacts].Put(uint32(pid), genProcessFacts{Anchor: uint32(anchor), ErrnoSlot: errnoSlot})
}

// SetHeapWindowEnd says until when a lost call of the allocator counts as a lost event.
func (p *Programs) SetHeapWindowEnd(end time.Duration) error {
	return p.collection.Variables[genVarHeapWindowEnd].Set(uint64(end))
}

// ReportStrangers has every exec on the machine recorded.
func (p *Programs) ReportStrangers() error {
	return p.collection.Variables[genVarReportsStrangers].Set(uint32(1))
}

// ShunPrivileged has a process forgotten when it starts a program that its user could not debug.
func (p *Programs) ShunPrivileged() error {
	return p.collection.Variables[genVarShunsPrivileged].Set(uint32(1))
}

// HasMulti reports whether probes are placed and removed many at a time.
func (p *Programs) HasMulti() bool { return p.hasMulti }

var frameBases = map[unwind.Base]genFrameBase{
	unwind.Outermost: genFrameBaseFRAME_OUTERMOST,
	unwind.FromSP:    genFrameBaseFRAME_FROM_SP,
	unwind.FromBP:    genFrameBaseFRAME_FROM_BP,
	unwind.Realigned: genFrameBaseFRAME_REALIGNED,
}

// Publish lets the programs step over a frame until the process maps more code.
// If it fails, they go on copying the stack.
func (p *Programs) Publish(pid int, layout uint64, frame unwind.Frame) {
	if base, simple := frameBases[frame.Step.Base]; simple && int32(int16(frame.Step.SavedBP)) == frame.Step.SavedBP {
		_ = p.collection.Maps[genMapRules].Put(
			genRuleKey{Pid: uint64(pid), Layout: layout, Pc: frame.PC},
			genUnwindRule{Base: uint16(base), Offset: frame.Step.Offset, SavedBp: int16(frame.Step.SavedBP)})
	}
}

// Losses is what could not be recorded since the start.
type Losses struct {
	Lost
	Lifecycle int64
}

// Losses reads the counters.
func (p *Programs) Losses() (losses Losses, err error) {
	read := func(counter genCounter) (value int64) {
		err = errors.Join(err, p.collection.Maps[genMapCounters].Lookup(counter, &value))
		return value
	}
	losses.Calls = read(genCounterCOUNTER_LOST_CALLS)
	losses.Syscalls = read(genCounterCOUNTER_LOST_SYSCALLS)
	losses.Lifecycle = read(genCounterCOUNTER_LOST_LIFECYCLE) + read(genCounterCOUNTER_LOST_PROCESSES)
	return losses, err
}
