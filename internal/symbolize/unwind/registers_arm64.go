package unwind

// DWARF's numbers for the registers, from Arm's ABI.
const (
	x19Register    = 19
	fpRegister     = 29
	returnRegister = 30 // the link register, whose rule gives the return address
	SPRegister     = 31
	PCRegister     = 32
	RegisterCount  = 33
)

// calleeSaved has a bit for each register that a call keeps: x19 to x29.
const calleeSaved = 1<<(fpRegister+1) - 1<<x19Register

// handlersFrame returns the registers that a signal has interrupted, if a handler has just returned to the kernel's
// trampoline. That has no CFI, and in old kernels has some that loses the interrupted function.
//
// The kernel saves them in the order of their numbers. It repeats the frame pointer and the link register above the
// rest of the processor's state, and gives the handler a frame pointer that leads there.
func handlersFrame(trampoline *registers, memory Memory) (interrupted registers, found bool) {
	const firstRegister, smallestFrame = 312, 4096
	sp := trampoline.values[SPRegister]
	record, err := trampoline.get(fpRegister)
	if err != nil || record < sp+smallestFrame {
		return registers{}, false
	}
	for number := range RegisterCount {
		if word, ok := memory(sp + firstRegister + uint64(number)*wordSize); ok {
			interrupted.set(number, word)
		}
	}
	const needed = 1<<fpRegister | 1<<returnRegister | 1<<SPRegister | 1<<PCRegister
	fp, _ := memory(record)
	link, _ := memory(record + wordSize)
	isRepeated := link != 0 && link == interrupted.values[returnRegister] && fp == interrupted.values[fpRegister]
	return interrupted, isRepeated && interrupted.known&needed == needed
}
