package entry

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
)

const (
	// Breakpoint is the byte that the kernel writes over a probed instruction.
	Breakpoint = 0xcc
	// PatchSize is the longest jump that UCX writes over an entry.
	PatchSize = 12
	// LongestInstruction is how many bytes Function.Code should return.
	LongestInstruction = 15
	// ArgumentRegisters is how many arguments are passed in registers.
	ArgumentRegisters = 6
)

// Register is a general register, numbered as in machine code.
type Register uint8

const (
	rax Register = iota
	rcx
	rdx
	rbx
	rsp
	rbp
	rsi
	rdi
	r8
	r9
	r10
	r11
	// OnStack as a Place's Register says that the value is on the stack.
	OnStack Register = 16
)

var (
	argumentRegisters = [ArgumentRegisters]Register{rdi, rsi, rdx, rcx, r8, r9}
	lostInCalls       = []Register{rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11}
)

// value is what is known of a register or a word on the stack.
type value struct {
	kind valueKind
	n    int64
	size int // how many of an argument's low bytes it has
}

type valueKind int

const (
	unknown      valueKind = iota
	argument               // number n
	constant               // n
	stackAddress           // n bytes above the return address
)

// cut is the value after a move of size bytes.
func (v value) cut(size int) value {
	switch {
	case size == 8:
		return v
	case size == 4 && v.kind == argument:
		return value{argument, v.n, 4}
	case size == 4 && v.kind == constant:
		return value{kind: constant, n: int64(uint32(v.n))}
	}
	return value{}
}

func (v value) plus(offset int64) value {
	if v.kind != stackAddress {
		return value{}
	}
	return value{kind: stackAddress, n: v.n + offset}
}

// state is what is known before an instruction.
type state struct {
	registers [OnStack]value
	stack     map[int64]value // arguments only, by offset from the return address
}

func initialState() *state {
	s := &state{stack: map[int64]value{}}
	s.registers[rsp] = value{kind: stackAddress}
	for i, register := range argumentRegisters {
		s.registers[register] = value{argument, int64(i), 8}
	}
	return s
}

func (s *state) clone() *state { return &state{s.registers, maps.Clone(s.stack)} }

// merge keeps what holds on both paths, and reports whether anything was dropped.
func (s *state) merge(other *state) (changed bool) {
	for i, v := range s.registers {
		if v.kind != unknown && v != other.registers[i] {
			s.registers[i], changed = value{}, true
		}
	}
	before := len(s.stack)
	maps.DeleteFunc(s.stack, func(offset int64, v value) bool { return v != other.stack[offset] })
	return changed || len(s.stack) != before
}

func (s *state) atReturnAddress() bool { return s.registers[rsp] == value{kind: stackAddress} }

func (s *state) result() (uint32, bool) {
	return uint32(s.registers[rax].n), s.registers[rax].kind == constant
}

// entry finds each needed argument.
func (s *state) entry(address uint64, needs [ArgumentRegisters]int) (Entry, error) {
	sp := s.registers[rsp]
	if sp.kind != stackAddress || sp.n > 0 || sp.n < math.MinInt32 {
		return Entry{}, errors.New("its stack pointer can't be followed past the bytes that a hook may take")
	}
	e := Entry{Address: address, Depth: int32(-sp.n), Constants: map[Register]uint32{}}
	for register, v := range s.registers {
		if v.kind == constant {
			e.Constants[Register(register)] = uint32(v.n)
		}
	}
	for i, size := range needs {
		place, found := s.find(func(v value) bool { return v.kind == argument && v.n == int64(i) && v.size >= size }, argumentRegisters[i])
		if size == 0 {
			place = Place{Register: argumentRegisters[i]}
		} else if !found {
			return Entry{}, fmt.Errorf("its argument %d is gone by the first instruction that is safe to probe", i+1)
		}
		e.Arguments[i] = place
	}
	return e, nil
}

func (s *state) find(wanted func(value) bool, usual Register) (Place, bool) {
	if wanted(s.registers[usual]) {
		return Place{Register: usual}, true
	}
	if register := slices.IndexFunc(s.registers[:], wanted); register >= 0 {
		return Place{Register: Register(register)}, true
	}
	for _, offset := range slices.Sorted(maps.Keys(s.stack)) {
		if fromSP := offset - s.registers[rsp].n; wanted(s.stack[offset]) && int64(int16(fromSP)) == fromSP {
			return Place{OnStack, int16(fromSP)}, true
		}
	}
	return Place{}, false
}
