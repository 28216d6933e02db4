package faults

import "github.com/mrtrace/mrtrace/internal/symbolize/unwind"

// sampledRegisters are in the kernel's order.
var sampledRegisters = []sampledRegister{
	{1, 3}, {6, 6}, {7, unwind.SPRegister}, {8, unwind.PCRegister}, {20, 12}, {21, 13}, {22, 14}, {23, 15},
}
