package faults

import "github.com/mrtrace/mrtrace/internal/symbolize/unwind"

// sampledRegisters are those from x19 on, which the kernel numbers as DWARF does.
var sampledRegisters = func() (registers []sampledRegister) {
	for number := 19; number < unwind.RegisterCount; number++ {
		registers = append(registers, sampledRegister{number, number})
	}
	return registers
}()
