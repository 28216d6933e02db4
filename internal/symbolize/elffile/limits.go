package elffile

import (
	"errors"
	"fmt"
)

// The limits on what a file may declare. docs/trace-format.md lists them.
const (
	maxHeaders     = 1 << 14  // of segments, and of sections
	maxSymbols     = 4 << 20  // in one table
	maxDefinitions = 512      // of the functions that are asked for
	maxRead        = 32 << 20 // bytes at once
	maxSectionSize = 16 << 30 // decompressed
	maxZstdWindow  = 8 << 20  // that of level 19

	// MaxName is the length at which a name is cut.
	MaxName = 4 << 10
)

// ErrLimit marks a file that declares more than mrtrace reads.
var ErrLimit = errors.New("beyond the limit")

func checkLimit(what string, declared, limit uint64) error {
	if declared > limit {
		return fmt.Errorf("it declares %d %s, which is %w of %d", declared, what, ErrLimit, limit)
	}
	return nil
}
