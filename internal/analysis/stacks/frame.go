// Package stacks turns the numbered stacks of a trace into frames, and says what a stack means:
// which frame is the user's, whose memory it acquires, and which stacks belong together.
//
// A [Catalog] holds each distinct stack once for all traces, and a [Table] is one trace's way into it.
package stacks

import (
	"path"
	"strconv"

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
	const usualLength = 96
	key := make([]byte, 0, usualLength*len(frames))
	for i := range frames {
		f := &frames[i]
		key = append(append(key, f.Function...), 0)
		if f.Line > 0 {
			key = append(append(key, f.FilePath...), 0)
			key = strconv.AppendInt(key, int64(f.Line), 10)
		} else {
			key = append(append(key, f.Module...), 0, 'x')
			key = strconv.AppendUint(key, f.Address, 16)
		}
		key = append(key, '\n')
	}
	return string(key)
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
