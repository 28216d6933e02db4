// Package bpf loads the programs in bpf/, places them on functions and reads
// their records. Nothing is pinned, so the kernel removes all of it when
// mrtrace ends, however it ends.
//
// After [Load], [Programs.Follow] chooses the processes, [Programs.Place] probes their functions,
// and [Programs.Read] returns what they do. All that starts with "gen" is generated from
// bpf/records.h and the programs, by `make generate`.
//
// The package needs Linux 5.10 or later on x86-64 or arm64, with BTF, and the privilege to use BPF.
package bpf

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"github.com/cilium/ebpf/rlimit"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/lease"
)

// Programs is the loaded programs and their maps. Only Wake may be called
// while another method runs.
type Programs struct {
	spec        *ebpf.CollectionSpec
	types       *btf.Cache
	collection  *ebpf.Collection // the maps, and the programs of the tracepoints
	tracepoints []link.Link

	variants map[variant]*ebpf.Collection // the uprobe programs
	sites    map[genSite]uint32           // each one's index in the map of sites
	hasMulti bool
	stubs    *stubs // nil if the kernel has cookies
	remover  remover
	holder   *lease.Holder // nil until probes are leased

	ring    *ringbuf.Reader
	sample  ringbuf.Record // reused by each Read
	decoder decoder
}

// Size is what the maps have room for. The kernel allocates all of it at once.
type Size struct {
	Ring       uint32 // in bytes; a power of two
	ForOneRank bool   // and not for all the ranks of a node
}

// mapSizes has how many entries each map has that grows with the job.
var mapSizes = map[string]struct{ oneRank, node uint32 }{
	genMapProcesses:   {4096, 32768},
	genMapFacts:       {4096, 32768},
	genMapThreads:     {320, 2048},
	genMapDescriptors: {16384, 131072},
	genMapKnownCodes:  {8192, 65536},
	genMapRules:       {16384, 65536},
}

// Load loads the programs and attaches those for tracepoints. Its error gives the cause and the fix,
// and is an [ErrNoPrivilege] if the kernel has refused for that reason.
//
// It raises this process's memlock limit on kernels before 5.11, so a job must be forked first.
func Load(size Size) (*Programs, error) {
	p := &Programs{
		types:    btf.NewCache(),
		variants: map[variant]*ebpf.Collection{},
		sites:    map[genSite]uint32{},
	}
	if err := p.load(size); err != nil {
		_ = p.Close()
		return nil, explain(err)
	}
	return p, nil
}

func (p *Programs) load(size Size) (err error) {
	_ = rlimit.RemoveMemlock() // if the limit matters, creating the maps says so
	hasCookies := features.HaveProgramHelper(ebpf.Kprobe, asm.FnGetAttachCookie) == nil
	p.spec, err = specFor(size, hasCookies)
	if err != nil {
		return err
	}

	// The uprobe programs are loaded apart, once for each way of attaching them.
	shared := p.spec.Copy()
	delete(shared.Programs, genProgOnEntry)
	delete(shared.Programs, genProgOnReturn)
	p.collection, err = ebpf.NewCollectionWithOptions(shared, ebpf.CollectionOptions{Cache: p.types})
	if err != nil {
		return err
	}
	if !hasCookies {
		p.stubs = newStubs(p.collection.Maps[genMapStubCookie])
	}
	if err := p.storeRows(); err != nil {
		return err
	}
	if err := p.loadFirstVariants(); err != nil {
		return err
	}
	p.ring, err = ringbuf.NewReader(p.collection.Maps[genMapRing])
	if err != nil {
		return err
	}
	return p.attachTracepoints()
}

// specFor reads the embedded object, and sets the sizes of its maps and its constants.
func specFor(size Size, hasCookies bool) (*ebpf.CollectionSpec, error) {
	namespace, err := os.Stat("/proc/self/ns/pid")
	if err != nil {
		return nil, err
	}
	spec, err := loadGen()
	if err != nil {
		return nil, err
	}
	size.Ring = max(size.Ring, uint32(os.Getpagesize()))
	spec.Maps[genMapRing].MaxEntries = size.Ring
	for name, entries := range mapSizes {
		spec.Maps[name].MaxEntries = entries.node
		if size.ForOneRank {
			spec.Maps[name].MaxEntries = entries.oneRank
		}
	}
	err = errors.Join(
		describeProcessor(spec),
		spec.Variables[genVarHasCookies].Set(hasCookies),
		spec.Variables[genVarMayHavePrivateStacks].Set(features.HaveBPFLinkUprobeMulti() == nil), // which is older
		spec.Variables[genVarRingSize].Set(uint64(size.Ring)),
		spec.Variables[genVarMostThreads].Set(uint64(spec.Maps[genMapThreads].MaxEntries)),
		spec.Variables[genVarPidNamespace].Set(uint32(namespace.Sys().(*syscall.Stat_t).Ino)),
	)
	return spec, err
}

func (p *Programs) attachTracepoints() error {
	for _, program := range []string{genProgOnExit, genProgOnExec, genProgOnFork, genProgOnSyscallExit} {
		tracepoint, err := p.attachTracepoint(program)
		if err != nil {
			return err
		}
		p.tracepoints = append(p.tracepoints, tracepoint)
	}
	return nil
}

func (p *Programs) attachTracepoint(program string) (link.Link, error) {
	name := p.spec.Programs[program].AttachTo
	options := link.RawTracepointOptions{Name: name, Program: p.collection.Programs[program]}
	tracepoint, err := link.AttachRawTracepoint(options)
	if err != nil {
		return nil, fmt.Errorf("attaching to %s: %w", name, err)
	}
	return tracepoint, nil
}

// Close unloads the programs. It waits until every probe that was removed has left the kernel, and
// fails only if removing one has panicked. That probe stays until mrtrace exits.
func (p *Programs) Close() error {
	p.remover.closeTogether(p.tracepoints)
	if p.holder != nil {
		p.holder.Close()
	}
	p.remover.wait()
	if p.ring != nil {
		_ = p.ring.Close()
	}
	if p.stubs != nil {
		p.stubs.close()
	}
	for _, loaded := range p.variants {
		loaded.Close()
	}
	if p.collection != nil {
		p.collection.Close()
	}
	return p.remover.err()
}
