package debuginfo

// The opcodes that matter here, from section 7.22 of DWARF 5.
const (
	extendedOpcode    = 0x00 // is followed by a length, and one of lne*
	lnsCopy           = 0x01
	lnsAdvancePC      = 0x02
	lnsAdvanceLine    = 0x03
	lnsSetFile        = 0x04
	lnsConstAddPC     = 0x08
	lnsFixedAdvancePC = 0x09
	lastSpecialOpcode = 0xff

	lneEndSequence = 0x01
	lneSetAddress  = 0x02
)

// lineProgram is what a line table's header says about its opcodes.
type lineProgram struct {
	minInstructionLength uint64
	lineBase, lineRange  uint64
	opcodeBase           uint64 // the first special opcode
	operandCounts        []byte // by standard opcode
}

// readLineProgramHeader reads from minimum_instruction_length to standard_opcode_lengths.
func readLineProgramHeader(c *cursor, version uint64) lineProgram {
	var p lineProgram
	p.minInstructionLength = c.fixed(1)
	if version >= 4 {
		c.skip(1) // maximum_operations_per_instruction
	}
	c.skip(1) // default_is_stmt
	p.lineBase = uint64(int8(c.byte()))
	p.lineRange = c.fixed(1)
	p.opcodeBase = c.fixed(1)
	require(p.lineRange > 0 && p.opcodeBase > 0, errMalformed)
	p.operandCounts = make([]byte, p.opcodeBase)
	for opcode := 1; opcode < len(p.operandCounts); opcode++ {
		p.operandCounts[opcode] = c.byte()
	}
	return p
}

// lineState is the registers of the state machine that matter here.
type lineState struct {
	address    uint64
	file, line uint32
}

var initialLineState = lineState{file: 1, line: 1}

// run returns the rows of a program, in its own order.
func (p *lineProgram) run(c *cursor, end uint64) []row {
	var table rowBuilder
	state := initialLineState
	for c.offset < end {
		opcode := uint64(c.byte())
		if opcode >= p.opcodeBase {
			state.address += p.addressAdvance(opcode)
			state.line += p.lineAdvance(opcode)
			table.add(state)
			continue
		}
		switch opcode {
		case lnsCopy:
			table.add(state)
		case lnsAdvancePC:
			state.address += c.uleb128() * p.minInstructionLength
		case lnsAdvanceLine:
			state.line += uint32(c.sleb128())
		case lnsSetFile:
			state.file = uint32(c.uleb128())
		case lnsConstAddPC:
			state.address += p.addressAdvance(lastSpecialOpcode)
		case lnsFixedAdvancePC:
			state.address += c.fixed(2)
		case extendedOpcode:
			state = runExtendedOpcode(c, state, &table)
		default:
			for range p.operandCounts[opcode] {
				c.uleb128()
			}
		}
	}
	return table.rows
}

func (p *lineProgram) addressAdvance(specialOpcode uint64) uint64 {
	return (specialOpcode - p.opcodeBase) / p.lineRange * p.minInstructionLength
}

func (p *lineProgram) lineAdvance(specialOpcode uint64) uint32 {
	return uint32(p.lineBase + (specialOpcode-p.opcodeBase)%p.lineRange)
}

func runExtendedOpcode(c *cursor, state lineState, table *rowBuilder) lineState {
	operandSize := c.uleb128() - 1
	opcode := c.byte()
	switch {
	case opcode == lneEndSequence:
		table.add(state)
		table.inSequence = false
		return initialLineState
	case opcode == lneSetAddress && operandSize == addressSize:
		state.address = c.fixed(addressSize)
	default:
		c.skip(operandSize)
	}
	return state
}

// rowBuilder turns the states that a program emits into rows. Each state holds up to the address of the next.
type rowBuilder struct {
	rows       []row
	previous   lineState
	inSequence bool
	isDropped  bool // the sequence is of code that the linker dropped
}

func (b *rowBuilder) add(state lineState) {
	previous := b.previous
	b.previous = state
	if !b.inSequence {
		b.inSequence = true
		b.isDropped = isTombstone(state.address)
		return
	}
	if b.isDropped || state.address <= previous.address {
		return
	}
	if len(b.rows) > 0 {
		last := &b.rows[len(b.rows)-1]
		if last.high == previous.address && last.file == previous.file && last.line == previous.line {
			last.high = state.address
			return
		}
	}
	require(len(b.rows) < maxItems, errLimit)
	b.rows = append(b.rows, row{span{previous.address, state.address}, previous.file, previous.line})
}
