// Package stacks turns the numbered stacks of a trace into frames, and says what a stack means:
// which frame is the user's, whose memory it acquires, and which stacks belong together.
//
// A [Catalog] holds each distinct stack once for all traces, and a [Table] is one trace's way into it.
package stacks

import (
	"fmt"
	"path"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Frame is one function call in a stack. Its fields are those of analyzer.Frame, which documents them.
type Frame struct {
	Function   string
	File       string
	Line       int
	Module     string
	Library    string
	Inlined    bool
	FilePath   string
	ModulePath string
	BuildID    string
	Address    uint64
}

// KnownLibrary returns the row of the library that the frame is in, or nil for the user's code.
func (f Frame) KnownLibrary() *middleware.Library {
	return middleware.Of(f.Module, f.ModulePath, f.Function)
}

// SourceKey is equal for stacks that are the same in the source: in other
// processes, and where the compiler made several calls of one.
func SourceKey(frames []Frame) string {
	var key strings.Builder
	for _, f := range frames {
		if f.Line > 0 {
			fmt.Fprintf(&key, "%q %q %d\n", f.Function, f.FilePath, f.Line)
		} else {
			fmt.Fprintf(&key, "%q %q %#x\n", f.Function, f.Module, f.Address)
		}
	}
	return key.String()
}

// framesAt returns the frames of one location: those that are inlined there, and then its function.
func framesAt(location ledger.Location, module trace.Module) []Frame {
	frames := make([]Frame, max(len(location.Lines), 1))
	for i := range frames {
		f := Frame{
			Module:     module.Name,
			ModulePath: module.Path,
			BuildID:    module.BuildID,
			Address:    location.Address,
			Inlined:    i < len(frames)-1,
		}
		if i < len(location.Lines) {
			line := location.Lines[i]
			f.Function = line.Function
			f.FilePath = line.File
			f.Line = int(line.Number)
		}
		if f.FilePath != "" {
			f.File = path.Base(f.FilePath)
		}
		if library := f.KnownLibrary(); library != nil {
			f.Library = library.Name
		}
		frames[i] = f
	}
	return frames
}
