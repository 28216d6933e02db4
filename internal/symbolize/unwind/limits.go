package unwind

import (
	"bytes"
	"errors"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/leb128"
	"github.com/go-delve/delve/pkg/dwarf/op"
)

// The interpreters trust their input, and running out of memory is no panic that could be survived.
// docs/trace-format.md lists these limits.
const (
	largestEntry      = 256 << 10
	largestUnindexed  = 16 << 20
	largestExpression = 256
	mostRegisters     = 256
	mostRemembered    = 64
)

var errLimit = errors.New("an unwind rule is beyond the limits")

// operands has r for a register, n for another number, b for a block, and digits for fixed sizes.
var operands = map[byte]string{
	frame.DW_CFA_set_loc: "8", frame.DW_CFA_advance_loc1: "1", frame.DW_CFA_advance_loc2: "2", frame.DW_CFA_advance_loc4: "4",
	frame.DW_CFA_offset: "n", frame.DW_CFA_offset_extended: "rn", frame.DW_CFA_offset_extended_sf: "rn",
	frame.DW_CFA_val_offset: "rn", frame.DW_CFA_val_offset_sf: "rn", frame.DW_CFA_register: "rn",
	frame.DW_CFA_restore_extended: "r", frame.DW_CFA_undefined: "r", frame.DW_CFA_same_value: "r",
	frame.DW_CFA_def_cfa: "nn", frame.DW_CFA_def_cfa_sf: "nn", frame.DW_CFA_def_cfa_register: "n",
	frame.DW_CFA_def_cfa_offset: "n", frame.DW_CFA_def_cfa_offset_sf: "n", frame.DW_CFA_GNU_args_size: "n",
	frame.DW_CFA_def_cfa_expression: "b", frame.DW_CFA_expression: "rb", frame.DW_CFA_val_expression: "rb",
	frame.DW_CFA_lo_user: "1", frame.DW_CFA_hi_user: "1",
}

// checkInstructions bounds the registers and the remembered states, each of which is a copy of them all.
func checkInstructions(programs ...[]byte) error {
	remembered := 0
	for _, program := range programs {
		if len(program) > largestEntry {
			return errLimit
		}
		for in := bytes.NewBuffer(program); in.Len() > 0; {
			const withOperandInside = 0xc0
			code := in.Next(1)[0]
			switch {
			case code&withOperandInside != 0:
				code &= withOperandInside
			case code == frame.DW_CFA_remember_state:
				remembered++
			case code == frame.DW_CFA_restore_state:
				remembered--
			}
			if remembered > mostRemembered || !skipOperands(in, operands[code]) {
				return errLimit
			}
		}
	}
	return nil
}

func skipOperands(in *bytes.Buffer, sorts string) (withinLimits bool) {
	for _, sort := range sorts {
		if '0' <= sort && sort <= '9' {
			in.Next(int(sort - '0'))
			continue
		}
		number, _ := leb128.DecodeUnsigned(in)
		if sort == 'r' && number >= mostRegisters || sort == 'b' && number > largestExpression {
			return false
		} else if sort == 'b' {
			in.Next(int(number))
		}
	}
	return true
}

// checkExpression looks at every byte, as a jump can lead into an operand.
func checkExpression(expression []byte) error {
	for i := 2; i < len(expression); i++ {
		// The interpreter allocates whatever size follows this operation.
		if expression[i-2] == byte(op.DW_OP_implicit_value) && expression[i-1]&expression[i] >= 0x80 {
			return errLimit
		}
	}
	return nil
}
