package entry

const (
	// Breakpoint is what the kernel writes over the start of a probed instruction.
	Breakpoint = "\xcc"
	// PatchSize is the longest jump that UCX writes over an entry.
	PatchSize = 12
	// LongestInstruction is how many bytes Function.Code should return.
	LongestInstruction = 15
	// StructsGoOnStack says that a large struct that is passed by value takes no register.
	StructsGoOnStack = true
)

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

	stackPointer   = rsp
	resultRegister = rax
)

var (
	argumentRegisters = [ArgumentRegisters]Register{rdi, rsi, rdx, rcx, r8, r9}
	callerSaved       = []Register{rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11}
)

func (*state) noteReturnAddress() {}

// isAsAtStart reports whether the return address is where a call leaves it, so that the kernel can replace it.
func (s *state) isAsAtStart() bool { return s.registers[rsp] == value{kind: stackAddress} }

// opensExclusive reports whether a trap after an instruction would make a later store fail for ever.
func opensExclusive([]byte) bool { return false }

// canProbe leaves it to the kernel to refuse an instruction.
func canProbe([]byte) bool { return true }
