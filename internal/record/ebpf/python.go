package ebpf

import (
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/symbolize/python"
)

// pythonState is what is needed to name a process's Python frames.
type pythonState struct {
	codes python.Codes
	epoch uint64 // an uptime: when the programs were last asked to describe its code objects
}

// learnCodes takes the descriptions of code objects out of a call's Python frames. It is for every call, since each
// comes only once. If one has been lost, the programs are asked for all again. It takes nil for an unknown process.
func (pl *placer) learnCodes(p *process, call *bpf.Call) {
	if p == nil || len(call.Python) == 0 {
		return
	}
	var knows bool
	call.Python, knows = p.python.codes.Learn(call.Python)
	if !knows && uint64(call.Time) > p.python.epoch {
		p.python.epoch = uint64(bpf.Now())
		pl.describe(p)
	}
}
