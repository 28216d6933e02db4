package bpf

import (
	"os"

	"github.com/cilium/ebpf"

	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
)

// describeProcessor sets the constants of bpf/x86_64.h, which has none.
func describeProcessor(*ebpf.CollectionSpec) error { return nil }

func ruleOf(base genFrameBase, step unwind.Step) (_ genUnwindRule, fits bool) {
	rule := genUnwindRule{Base: uint16(base), Offset: step.Offset, SavedFp: int16(step.SavedFP)}
	findsReturn := step.Base == unwind.Outermost || step.SavedReturn == -wordSize
	return rule, findsReturn && int32(rule.SavedFp) == step.SavedFP
}

// NoteSignalledCalls has nothing to do, as ptrace shows all of a system call here.
func (*Programs) NoteSignalledCalls() (*os.File, error) { return nil, nil }

func (*Programs) setRepairer(int) error { return nil }
