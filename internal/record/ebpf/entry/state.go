package entry

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
)

// ArgumentRegisters is how many arguments a probe can read from registers.
const ArgumentRegisters = 6

const wordSize = 8

// Register is a general register, numbered as in machine code.
type Register uint8

// value is what is known of a register or a word on the stack. The zero value is unknown.
type value struct {
	kind valueKind
	n    int64
	size int // how many of an argument's low bytes it has
}

type valueKind int

const (
	unknown       valueKind = iota
	argument                // number n
	constant                // n
	stackAddress            // n bytes above where the stack pointer was at the start
	returnAddress           // from a link register. It is signed unless n is 0
)

// cut is the value after a move of size bytes.
func (v value) cut(size int) value {
	switch {
	case size == wordSize:
		return v
	case size == 4 && v.kind == argument:
		return value{argument, v.n, 4}
	case size == 4 && v.kind == constant:
		return value{kind: constant, n: int64(uint32(v.n))}
	}
	return value{}
}

// plus does arithmetic on stack addresses only.
func (v value) plus(offset int64) value {
	if v.kind != stackAddress {
		return value{}
	}
	return value{kind: stackAddress, n: v.n + offset}
}

// state is what is known before an instruction.
type state struct {
	registers [OnStack]value
	stack     map[int64]value // arguments, and the return address, by their stackAddress
}

func initialState() *state {
	s := &state{stack: map[int64]value{}}
	s.registers[stackPointer] = value{kind: stackAddress}
	s.noteReturnAddress()
	for i, register := range argumentRegisters {
		s.registers[register] = value{argument, int64(i), wordSize}
	}
	return s
}

func (s *state) clone() *state { return &state{s.registers, maps.Clone(s.stack)} }

// merge keeps what holds on both paths, and reports whether anything was dropped.
func (s *state) merge(other *state) (changed bool) {
	for i, v := range s.registers {
		if v.kind != unknown && v != other.registers[i] {
			s.registers[i] = value{}
			changed = true
		}
	}
	before := len(s.stack)
	maps.DeleteFunc(s.stack, func(offset int64, v value) bool { return v != other.stack[offset] })
	return changed || len(s.stack) != before
}

// result is the int that a ret would return, if it is a constant.
func (s *state) result() (status uint32, known bool) {
	return uint32(s.registers[resultRegister].n), s.registers[resultRegister].kind == constant
}

// entry describes a probe in this state. It fails unless it finds the return address and each needed argument.
func (s *state) entry(address uint64, needs [ArgumentRegisters]int) (Entry, error) {
	sp := s.registers[stackPointer]
	if sp.kind != stackAddress || sp.n > 0 || sp.n < math.MinInt32 {
		return Entry{}, errors.New("its stack pointer can't be followed past the bytes that a hook may take")
	}
	e := Entry{Address: address, Depth: int32(-sp.n), asAtStart: s.isAsAtStart(), Constants: map[Register]uint32{}}
	for register, v := range s.registers {
		if v.kind == constant {
			e.Constants[Register(register)] = uint32(v.n)
		}
	}
	for i, size := range needs {
		if size == 0 {
			e.Arguments[i] = Place{Register: argumentRegisters[i]}
			continue
		}
		place, found := s.findArgument(i, size)
		if !found {
			return Entry{}, fmt.Errorf("its argument %d is gone by the first instruction that is safe to probe", i+1)
		}
		e.Arguments[i] = place
	}
	return e, nil
}

// findArgument looks for at least size bytes of an argument: where it was passed, then in the other
// registers, then on the stack.
func (s *state) findArgument(index, size int) (_ Place, found bool) {
	wanted := func(v value) bool { return v.kind == argument && v.n == int64(index) && v.size >= size }
	if usual := argumentRegisters[index]; wanted(s.registers[usual]) {
		return Place{Register: usual}, true
	}
	if register := slices.IndexFunc(s.registers[:], wanted); register >= 0 {
		return Place{Register: Register(register)}, true
	}
	for _, offset := range slices.Sorted(maps.Keys(s.stack)) {
		fromSP := offset - s.registers[stackPointer].n
		inReach := math.MinInt16 <= fromSP && fromSP <= math.MaxInt16
		if inReach && wanted(s.stack[offset]) {
			return Place{OnStack, int16(fromSP)}, true
		}
	}
	return Place{}, false
}

func (s *state) forget(registers ...Register) {
	for _, register := range registers {
		s.registers[register] = value{}
	}
}

// store writes size bytes of memory.
func (s *state) store(at, v value, size int) {
	if at.kind != stackAddress {
		if s.registers[stackPointer].kind != stackAddress {
			clear(s.stack) // it may be the stack all the same
		}
		return
	}
	overlaps := func(offset int64, old value) bool {
		return offset < at.n+int64(size) && at.n < offset+int64(old.size)
	}
	maps.DeleteFunc(s.stack, overlaps)
	const mostCopies = 32 // each instruction keeps its own state
	if (v.kind == argument || v.kind == returnAddress) && len(s.stack) < mostCopies {
		s.stack[at.n] = v
	}
}
