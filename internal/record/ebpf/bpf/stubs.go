package bpf

import (
	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// stubs stand in for cookies on kernels before 5.15. A stub is a tiny program that stores its
// cookie and jumps to the real one. A copy of the real program for each cookie would take the
// verifier so long that the threads that wait for their probes would have to be let go.
type stubs struct {
	cookie  *ebpf.Map                   // stub_cookie in bpf/state.h
	targets map[*ebpf.Program]*ebpf.Map // an array with just that program, to jump through
	loaded  map[stubKey]*ebpf.Program
}

type stubKey struct {
	target *ebpf.Program
	cookie uint32
}

func newStubs(cookie *ebpf.Map) *stubs {
	return &stubs{cookie: cookie, targets: map[*ebpf.Program]*ebpf.Map{}, loaded: map[stubKey]*ebpf.Program{}}
}

// of returns the stub that runs a program with a cookie, which it loads at its first use.
func (s *stubs) of(target *ebpf.Program, cookie uint32) (*ebpf.Program, error) {
	key := stubKey{target, cookie}
	if stub := s.loaded[key]; stub != nil {
		return stub, nil
	}
	array, err := s.arrayOf(target)
	if err != nil {
		return nil, err
	}
	const keyOffset = -4
	stub, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name:    "mrtrace_stub",
		Type:    ebpf.Kprobe,
		License: "Dual MIT/GPL",
		Instructions: asm.Instructions{
			asm.Mov.Reg(asm.R6, asm.R1), // the context

			// stub_cookie[0] = cookie
			asm.StoreImm(asm.RFP, keyOffset, 0, asm.Word),
			asm.LoadMapPtr(asm.R1, s.cookie.FD()),
			asm.Mov.Reg(asm.R2, asm.RFP),
			asm.Add.Imm(asm.R2, keyOffset),
			asm.FnMapLookupElem.Call(),
			asm.JEq.Imm(asm.R0, 0, "exit"),
			asm.StoreImm(asm.R0, 0, int64(cookie), asm.Word),

			asm.Mov.Reg(asm.R1, asm.R6),
			asm.LoadMapPtr(asm.R2, array.FD()),
			asm.Mov.Imm(asm.R3, 0),
			asm.FnTailCall.Call(),

			asm.Mov.Imm(asm.R0, 0).WithSymbol("exit"),
			asm.Return(),
		},
	})
	if err != nil {
		return nil, err
	}
	s.loaded[key] = stub
	return stub, nil
}

func (s *stubs) arrayOf(target *ebpf.Program) (*ebpf.Map, error) {
	if array := s.targets[target]; array != nil {
		return array, nil
	}
	array, err := ebpf.NewMap(&ebpf.MapSpec{
		Type: ebpf.ProgramArray, KeySize: 4, ValueSize: 4, MaxEntries: 1,
		Contents: []ebpf.MapKV{{Key: uint32(0), Value: target}},
	})
	if err != nil {
		return nil, err
	}
	s.targets[target] = array
	return array, nil
}

func (s *stubs) close() {
	for _, stub := range s.loaded {
		_ = stub.Close()
	}
	for _, array := range s.targets {
		_ = array.Close()
	}
}
