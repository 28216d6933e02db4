// Package stacks turns the numbered stacks of a trace into frames, and says what a stack means:
// which frame is the user's, whose memory it acquires, and which stacks belong together.
//
// A [Catalog] holds each distinct stack once for all traces, and a [Table] is one trace's way into it.
package stacks

import (
	"path"
	"slices"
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

	Language      string
	ModuleVersion string
}

// LanguagePython is Frame.Language for a frame of a script.
const LanguagePython = "python"

// IsPython reports whether it is a frame of a script.
func (f Frame) IsPython() bool { return f.Language == LanguagePython }

// These stand for the libraries that have no row.
var (
	otherLibrary  = &middleware.Library{}
	pythonPackage = &middleware.Library{Role: middleware.Interpreter}
)

// KnownLibrary returns the row of the library that the frame is in, or nil for the user's code. A row can lack a name.
func (f Frame) KnownLibrary() *middleware.Library {
	if f.Library == "" {
		return nil
	}
	if library := middleware.Named(f.Library); library != nil {
		return library
	}
	if f.IsPython() || middleware.PythonPackage(f.ModulePath) != "" {
		return pythonPackage
	}
	return otherLibrary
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

// source is a location, with all that decides what its frames are.
type source struct {
	ledger.Location
	module trace.Module
	// prefixes are the package managers' trees that the trace has modules from, each with its last slash.
	prefixes []string
}

func (s source) isInstalled(file string) bool { return hasAnyPrefix(file, s.prefixes) }

// frames returns those that are inlined at the location, and then its function. Mine are the user's, wherever they are.
func (s source) frames(mine []Pattern) []Frame {
	frames := make([]Frame, max(len(s.Lines), 1))
	for i := range frames {
		f := Frame{
			Module:        s.module.Name,
			ModulePath:    s.module.Path,
			ModuleVersion: s.module.Version,
			BuildID:       s.module.BuildID,
			Address:       s.Address,
			Inlined:       i < len(frames)-1,
		}
		if i < len(s.Lines) {
			line := s.Lines[i]
			f.Function = line.Function
			f.FilePath = line.File
			f.Line = int(line.Number)
		}
		if f.FilePath != "" {
			f.File = path.Base(f.FilePath)
		}
		if s.IsPython {
			f.Language = LanguagePython
		}
		if !slices.ContainsFunc(mine, func(p Pattern) bool { return p.Matches(f) }) {
			f.Library = middleware.Whose(middleware.Code{
				Module: f.Module, ModulePath: f.ModulePath, Function: f.Function, File: f.FilePath,
				IsPython: s.IsPython, ModuleIsInstalled: s.module.IsInstalled,
				FileIsInstalled: s.isInstalled(f.FilePath),
			})
		}
		frames[i] = f
	}
	return frames
}
