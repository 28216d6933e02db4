package bpf

import (
	"github.com/cilium/ebpf"

	"github.com/mrtrace/mrtrace/internal/host/address"
	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
)

// describeProcessor sets the constants of bpf/arm64.h.
func describeProcessor(spec *ebpf.CollectionSpec) error {
	return spec.Variables[genVarCodeAddressMask].Set(address.CodeMask)
}

func ruleOf(base genFrameBase, step unwind.Step) (_ genUnwindRule, fits bool) {
	return genUnwindRule{Base: uint32(base), Offset: step.Offset, SavedFp: step.SavedFP, SavedReturn: step.SavedReturn}, true
}
