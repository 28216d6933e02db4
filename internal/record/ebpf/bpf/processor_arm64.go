package bpf

import (
	"errors"
	"os"

	"github.com/cilium/ebpf"

	"github.com/mrtrace/mrtrace/internal/cpu"
	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
)

// describeProcessor sets the constants of bpf/arm64.h.
func describeProcessor(spec *ebpf.CollectionSpec) error {
	return spec.Variables[genVarCodeAddressMask].Set(cpu.CodeMask)
}

func ruleOf(base genFrameBase, step unwind.Step) (_ genUnwindRule, fits bool) {
	rule := genUnwindRule{Base: uint32(base), Offset: step.Offset, SavedFp: step.SavedFP, SavedReturn: step.SavedReturn}
	return rule, true
}

// NoteSignalledCalls attaches the program of bpf/arm64_signalled.h, for as long as the result or a copy is open.
// It runs after the program that sends a hold's signal, which was attached first.
func (p *Programs) NoteSignalledCalls() (*os.File, error) {
	attached, err := p.attachTracepoint(genProgOnSignalledCall)
	if err != nil {
		return nil, err
	}
	defer attached.Close()
	withDescriptor, hasOne := attached.(interface{ FD() int })
	if !hasOne {
		return nil, errors.New("the kernel gave no link for a tracepoint")
	}
	return duplicate(withDescriptor.FD())
}

func (p *Programs) setRepairer(pid int) error {
	return p.collection.Variables[genVarRepairerPid].Set(uint32(pid))
}
