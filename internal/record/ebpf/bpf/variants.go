package bpf

import (
	"errors"
	"math"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// variant is a uprobe program as loaded for one way of attaching it.
type variant struct {
	name  string
	multi bool
}

// loadFirstVariants loads ahead what a first probe needs, so that a kernel that refuses it is found
// before any job starts.
func (p *Programs) loadFirstVariants() error {
	p.hasMulti = p.hasSoundMulti()
	_, entryErr := p.program(variant{name: genProgOnEntry, multi: p.hasMulti})
	_, returnErr := p.program(variant{name: genProgOnReturn, multi: p.hasMulti})
	return errors.Join(entryErr, returnErr)
}

// hasSoundMulti reports whether uprobe_multi covers all threads of a process. On the first kernels
// that have it, it covers one. The fix also made the kernel refuse a negative pid.
func (p *Programs) hasSoundMulti() bool {
	if features.HaveBPFLinkUprobeMulti() != nil {
		return false
	}
	program, err := p.program(variant{name: genProgOnEntry, multi: true})
	if err != nil {
		return false
	}
	notAFile, err := link.OpenExecutable("/")
	if err != nil {
		return false
	}
	const negativePID = math.MaxUint32
	_, err = notAFile.UprobeMulti(nil, program, &link.UprobeMultiOptions{Addresses: []uint64{1}, PID: negativePID})
	return errors.Is(err, unix.EINVAL)
}

// program returns a variant, which it loads at its first use.
func (p *Programs) program(v variant) (*ebpf.Program, error) {
	if loaded := p.variants[v]; loaded != nil {
		return loaded.Programs[v.name], nil
	}
	program := p.spec.Programs[v.name].Copy()
	if v.multi {
		program.AttachType = ebpf.AttachTraceUprobeMulti
	}
	if err := p.shareMaps(program.Instructions); err != nil {
		return nil, err
	}
	spec := &ebpf.CollectionSpec{
		Programs: map[string]*ebpf.ProgramSpec{v.name: program},
		Maps:     map[string]*ebpf.MapSpec{genMapNoPrograms: p.spec.Maps[genMapNoPrograms]},
	}
	loaded, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Cache: p.types})
	if err != nil {
		return nil, err
	}
	p.variants[v] = loaded
	return loaded.Programs[v.name], nil
}

// shareMaps points instructions at the maps that are loaded already. Each variant keeps its own
// no_programs, since that map binds to an attach type.
func (p *Programs) shareMaps(instructions asm.Instructions) error {
	for i := range instructions {
		instruction := &instructions[i]
		if !instruction.IsLoadFromMap() || instruction.Reference() == genMapNoPrograms {
			continue
		}
		if err := instruction.AssociateMap(p.collection.Maps[instruction.Reference()]); err != nil {
			return err
		}
	}
	return nil
}
