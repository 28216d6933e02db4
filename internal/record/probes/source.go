package probes

import "slices"

// Field is a value to read for a call. All but the last two become the field of the same name in a trace.Event.
type Field int

// The fields.
const (
	Handle Field = iota // what the object is known by: the value that its release is given
	Address
	Length // in bytes
	Offset
	Descriptor
	Access
	LKey
	RKey
	Domain
	Context
	Mask  // for Refine alone
	Extra // for Refine alone
	FieldCount
)

// Fields says where each field is. One that is left out is 0.
type Fields [FieldCount]Source

// Source is where a value is: an argument or the result, then any loads. The zero Source reads nothing.
type Source struct {
	Set      bool
	Argument int     // from 0, or ResultValue
	IsStruct bool    // the argument is a large struct that is passed by value, and this starts from its address
	Loads    []int16 // for each: add this offset, and load from that address
	Narrow   bool    // the value has 32 bits, not 64
	AtReturn bool    // it is loaded as the call returns; an argument itself is always as it was passed
}

// ResultValue is the Source.Argument that stands for the result.
const ResultValue = -1

var result = Source{Set: true, Argument: ResultValue, AtReturn: true}

// structArg is the address of a large struct that is passed by value.
func structArg(index int) Source { return Source{Set: true, Argument: index, IsStruct: true} }

// arg is an integer or a pointer that is passed in a register.
func arg(index int) Source { return Source{Set: true, Argument: index} }

// out is what a call stores through a pointer.
func out(index int) Source { return arg(index).at(0).atReturn() }

// at loads the member at an offset from the pointer s.
func (s Source) at(offset int16) Source {
	s.Loads = append(slices.Clone(s.Loads), offset)
	return s
}

func (s Source) as32() Source {
	s.Narrow = true
	return s
}

func (s Source) atReturn() Source {
	s.AtReturn = true
	return s
}

func (s Source) equal(other Source) bool {
	return s.Set == other.Set && s.Argument == other.Argument && s.IsStruct == other.IsStruct &&
		slices.Equal(s.Loads, other.Loads) && s.Narrow == other.Narrow && s.AtReturn == other.AtReturn
}
