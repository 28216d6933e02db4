package debuginfo

import (
	"errors"
	"time"
)

// The limits. docs/trace-format.md lists them.
const (
	maxItems       = 1 << 20 // units or their ranges in a file; rows, scopes or attributes in a unit
	maxPaths       = 1 << 16 // in a line table
	maxAttributes  = 256     // of an entry
	maxCachedItems = 1 << 18 // beside those of the unit that is being read
	maxLookupTime  = time.Minute
)

// Any byte that the parsers read can fail, so they panic with these, and try turns that into an error.
var (
	errMalformed = errors.New("the debug data is malformed")
	errLimit     = errors.New("the debug data is beyond a limit")
	errSlow      = errors.New("the debug data takes too long to read")
)

// require ends the innermost try, unless a condition holds.
func require(condition bool, otherwise error) {
	if !condition {
		panic(otherwise)
	}
}

// try runs a parser. Any other panic than require's is a bug, and goes through so that the fuzzer finds it.
func try(parse func()) (err error) {
	defer func() {
		cause := recover()
		err, _ = cause.(error)
		isOurs := errors.Is(err, errMalformed) || errors.Is(err, errLimit) || errors.Is(err, errSlow)
		if cause != nil && !isOurs {
			panic(cause)
		}
	}()
	parse()
	return nil
}
