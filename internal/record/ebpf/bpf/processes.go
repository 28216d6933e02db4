package bpf

import (
	"errors"
	"time"

	"github.com/cilium/ebpf"

	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
)

// Follow starts to record a process and the children that it forks from now
// on. It returns false if the process is followed already.
func (p *Programs) Follow(pid int) (bool, error) {
	process := genProcess{Layout: uint64(Now())}
	err := p.collection.Maps[genMapProcesses].Update(uint32(pid), process, ebpf.UpdateNoExist)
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

// Followed returns the followed processes, with what each has lost since its exec.
func (p *Programs) Followed() map[int]Lost {
	followed := map[int]Lost{}
	var pid uint32
	var process genProcess
	entries := p.collection.Maps[genMapProcesses].Iterate()
	for entries.Next(&pid, &process) {
		followed[int(pid)] = lostOf(process.Lost)
	}
	return followed
}

// Facts are what the programs need to be told of a process.
type Facts struct {
	Anchor    int    // the thread that its probes are tied to
	ErrnoSlot uint64 // the address at which it has errno's offset from the thread pointer
	// PythonVersion is the minor one, or 0. With a new PythonEpoch, each code object is described again.
	PythonVersion int
	PythonEpoch   uint64
}

// Describe tells the programs about a process.
func (p *Programs) Describe(pid int, facts Facts) error {
	return p.collection.Maps[genMapFacts].Put(uint32(pid), genProcessFacts{
		Anchor: uint32(facts.Anchor), ErrnoSlot: facts.ErrnoSlot,
		PythonVersion: uint32(facts.PythonVersion), PythonEpoch: facts.PythonEpoch,
	})
}

// SetHeapWindowEnd says until when, on the clock of [Now], a lost call of the allocator counts as a lost event.
func (p *Programs) SetHeapWindowEnd(end time.Duration) error {
	return p.collection.Variables[genVarHeapWindowEnd].Set(uint64(end))
}

// ReportStrangers has every exec on the machine recorded: as a [StrangerExec], if the process is not followed.
func (p *Programs) ReportStrangers() error {
	return p.collection.Variables[genVarReportsStrangers].Set(uint32(1))
}

// ForgetPrivileged has a process forgotten when it starts a program that its user could not debug.
func (p *Programs) ForgetPrivileged() error {
	return p.collection.Variables[genVarShunsPrivileged].Set(uint32(1))
}

// frameBases has the ways of finding a frame that are simple enough for the programs.
var frameBases = map[unwind.Base]genFrameBase{
	unwind.Outermost: genFrameBaseFRAME_OUTERMOST,
	unwind.FromSP:    genFrameBaseFRAME_FROM_SP,
	unwind.FromFP:    genFrameBaseFRAME_FROM_FP,
	unwind.Realigned: genFrameBaseFRAME_REALIGNED,
}

// AddUnwindRule lets the programs step over a frame until the process maps more code, which changes its
// [Call.Layout]. If it fails, they go on copying the stack.
func (p *Programs) AddUnwindRule(pid int, layout uint64, frame unwind.Frame) {
	base, isSimple := frameBases[frame.Step.Base]
	rule, fits := ruleOf(base, frame.Step)
	if !isSimple || !fits {
		return
	}
	key := genRuleKey{Pid: uint64(pid), Layout: layout, Pc: frame.PC}
	_ = p.collection.Maps[genMapRules].Put(key, rule)
}
