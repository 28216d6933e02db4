//go:build !amd64 && !arm64

package python

import "github.com/mrtrace/mrtrace/internal/symbolize/elffile"

// coldPartOf finds none here, where no stack is taken.
func coldPartOf(*elffile.File, span) span { return span{} }
