package unwind

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/leb128"
	"github.com/go-delve/delve/pkg/dwarf/op"
)

// Delve's interpreters trust their input, and running out of memory is no panic that could be recovered from.
// docs/trace-format.md lists these limits.
const (
	maxEntrySize      = 256 << 10 // of a CIE or an FDE
	maxUnindexedSize  = 16 << 20  // of a section that is parsed whole
	maxExpressionSize = 256
	maxRegisters      = 256
	maxRemembered     = 64 // states at once
)

var errLimit = errors.New("an unwind rule is beyond the limits")

// recoverAsError turns a panic of Delve's into an error. Defer it.
func recoverAsError(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("damaged file: %v", cause)
	}
}

// operand is how an operand of a call frame instruction is encoded.
type operand int

const (
	// The value of each of these is its size.
	fixed1 operand = 1
	fixed2 operand = 2
	fixed4 operand = 4
	fixed8 operand = 8

	leb      operand = -1 // a LEB128 number
	register operand = -2 // LEB128, of a register that gets a rule
	block    operand = -3 // a LEB128 length, and an expression
)

// operands has those of each instruction that has any.
var operands = map[byte][]operand{
	frame.DW_CFA_set_loc:            {fixed8},
	frame.DW_CFA_advance_loc1:       {fixed1},
	frame.DW_CFA_advance_loc2:       {fixed2},
	frame.DW_CFA_advance_loc4:       {fixed4},
	frame.DW_CFA_offset:             {leb},
	frame.DW_CFA_offset_extended:    {register, leb},
	frame.DW_CFA_offset_extended_sf: {register, leb},
	frame.DW_CFA_val_offset:         {register, leb},
	frame.DW_CFA_val_offset_sf:      {register, leb},
	frame.DW_CFA_register:           {register, leb},
	frame.DW_CFA_restore_extended:   {register},
	frame.DW_CFA_undefined:          {register},
	frame.DW_CFA_same_value:         {register},
	frame.DW_CFA_def_cfa:            {leb, leb},
	frame.DW_CFA_def_cfa_sf:         {leb, leb},
	frame.DW_CFA_def_cfa_register:   {leb},
	frame.DW_CFA_def_cfa_offset:     {leb},
	frame.DW_CFA_def_cfa_offset_sf:  {leb},
	frame.DW_CFA_GNU_args_size:      {leb},
	frame.DW_CFA_def_cfa_expression: {block},
	frame.DW_CFA_expression:         {register, block},
	frame.DW_CFA_val_expression:     {register, block},
	frame.DW_CFA_lo_user:            {fixed1},
	frame.DW_CFA_hi_user:            {fixed1},
}

// prepare returns a program as Delve can run it. It bounds the registers and the remembered states, each of which is a
// copy of them all.
func prepare(program []byte, remembered *int) ([]byte, error) {
	const negateReturnAddressState = 0x2d
	if len(program) > maxEntrySize {
		return nil, errLimit
	}
	prepared := make([]byte, 0, len(program))
	for in := bytes.NewBuffer(program); in.Len() > 0; {
		instruction := in.Bytes()
		opcode := readOpcode(in)
		switch opcode {
		case frame.DW_CFA_remember_state:
			*remembered++
		case frame.DW_CFA_restore_state:
			*remembered--
		}
		if *remembered > maxRemembered {
			return nil, errLimit
		}
		if err := checkOperands(in, operands[opcode]); err != nil {
			return nil, err
		}
		switch {
		case hasLinkRegister && opcode == negateReturnAddressState:
			// Any return address may be signed.
		case hasLinkRegister && instruction[0] == frame.DW_CFA_restore|returnRegister:
			// Delve would make it undefined, which ends the stack.
			prepared = append(prepared, frame.DW_CFA_same_value, returnRegister)
		default:
			prepared = append(prepared, instruction[:len(instruction)-in.Len()]...)
		}
	}
	return prepared, nil
}

func readOpcode(in *bytes.Buffer) byte {
	const highBits = 0xc0 // where these are set, the others are an operand
	first := in.Next(1)[0]
	if first&highBits != 0 {
		return first & highBits
	}
	return first
}

// checkOperands reads past an instruction's operands.
func checkOperands(in *bytes.Buffer, encodings []operand) error {
	for _, encoding := range encodings {
		switch encoding {
		case leb:
			leb128.DecodeUnsigned(in)
		case register:
			n, _ := leb128.DecodeUnsigned(in)
			if n >= maxRegisters {
				return errLimit
			}
		case block:
			size, _ := leb128.DecodeUnsigned(in)
			if size > maxExpressionSize {
				return errLimit
			}
			in.Next(int(size))
		default:
			in.Next(int(encoding))
		}
	}
	return nil
}

// leb128More is set in each byte of a LEB128 number but the last.
const leb128More = 0x80

// checkExpression refuses DW_OP_implicit_value with a size of more than two bytes, as the interpreter allocates
// whatever size follows it. It looks at every byte, as a jump can lead into an operand.
func checkExpression(expression []byte) error {
	for i := range len(expression) - 2 {
		sizeIsLong := expression[i+1]&leb128More != 0 && expression[i+2]&leb128More != 0
		if expression[i] == byte(op.DW_OP_implicit_value) && sizeIsLong {
			return errLimit
		}
	}
	return nil
}
