package bpf

import (
	"errors"
	"math"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/record/probes"
)

// hasSoundMulti reports whether uprobe_multi covers all threads of a process.
// At first it covered one. The fix also made the kernel refuse a negative pid.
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
	_, err = notAFile.UprobeMulti(nil, program, &link.UprobeMultiOptions{Addresses: []uint64{1}, PID: math.MaxUint32})
	return errors.Is(err, unix.EINVAL)
}

// variant is a uprobe program as loaded for one way of attaching it.
type variant struct {
	name   string
	multi  bool
	cookie uint32 // built in, unless multi
}

// cookiePlaceholder is COOKIE_PLACEHOLDER in bpf/calls.h.
const cookiePlaceholder = 0x524f575f524f575f

func (p *Programs) program(v variant) (*ebpf.Program, error) {
	if loaded := p.variants[v]; loaded != nil {
		return loaded.Programs[v.name], nil
	}
	program := p.spec.Programs[v.name].Copy()
	if v.multi {
		program.AttachType = ebpf.AttachTraceUprobeMulti
	}
	instructions := make(asm.Instructions, 0, len(program.Instructions)+1)
	for _, instruction := range program.Instructions {
		switch isCookie := instruction.IsConstantLoad(asm.DWord) && instruction.Constant == cookiePlaceholder; {
		case isCookie && v.multi:
			// Two instructions, to fill the load's two slots.
			instructions = append(instructions, asm.FnGetAttachCookie.Call().WithMetadata(instruction.Metadata))
			instruction = asm.Mov.Reg(asm.R0, asm.R0)
		case isCookie:
			instruction.Constant = int64(v.cookie)
		case instruction.IsLoadFromMap() && instruction.Reference() != genMapNoPrograms: // that one binds to an attach type
			if err := instruction.AssociateMap(p.collection.Maps[instruction.Reference()]); err != nil {
				return nil, err
			}
		}
		instructions = append(instructions, instruction)
	}
	program.Instructions = instructions
	loaded, err := ebpf.NewCollectionWithOptions(&ebpf.CollectionSpec{
		Programs: map[string]*ebpf.ProgramSpec{v.name: program},
		Maps:     map[string]*ebpf.MapSpec{genMapNoPrograms: p.spec.Maps[genMapNoPrograms]},
	}, ebpf.CollectionOptions{Cache: p.types})
	if err != nil {
		return nil, err
	}
	p.variants[v] = loaded
	return loaded.Programs[v.name], nil
}

// loadProbePrograms loads ahead what a first probe needs, so that a kernel that refuses it is found before any job starts.
func (p *Programs) loadProbePrograms() error {
	for row := range probes.Table {
		if err := p.collection.Maps[genMapRows].Put(uint32(row), specOf(&probes.Table[row])); err != nil {
			return err
		}
	}
	p.hasMulti = p.hasSoundMulti()
	_, entryErr := p.program(variant{name: genProgOnEntry, multi: p.hasMulti})
	_, returnErr := p.program(variant{name: genProgOnReturn, multi: p.hasMulti})
	return errors.Join(entryErr, returnErr)
}
