package unwind

// DWARF's numbers for the registers, from the System V ABI.
const (
	bxRegister     = 3
	fpRegister     = 6
	SPRegister     = 7
	r12Register    = 12
	PCRegister     = 16
	returnRegister = PCRegister // whose rule gives the return address
	RegisterCount  = 17
)

// calleeSaved has a bit for each register that a call keeps: rbx, rbp, and r12 to r15.
const calleeSaved = 1<<bxRegister | 1<<fpRegister | 0b1111<<r12Register

// handlersFrame finds nothing, as glibc's trampoline has CFI.
func handlersFrame(*registers, Memory) (interrupted registers, found bool) { return registers{}, false }
