package stacks

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
)

// findSite sets Site and the Call, given Own and Allocation.
func (i *Info) findSite() {
	line := i.Own
	if line < 0 { // as for an application that is itself installed
		line = slices.IndexFunc(i.Frames, func(f Frame) bool { return f.IsPython() && f.Library != middleware.Python })
	}
	i.Site = i.Allocation
	i.CallFrame = -1
	if line < 0 {
		return
	}
	i.CallFrame, i.Call = callIn(i.Frames[:line])
	i.Site = line
	for isWrapperName(i.Frames[i.Site].Function) && i.NextOwn(i.Site) >= 0 {
		i.Site = i.NextOwn(i.Site)
	}
}

// nameCall takes the function that the machine code at a frame calls, which the stack may lack.
func (i *Info) nameCall(callee string, caller int) {
	if callee == "" || caller != i.Own || i.CallFrame < 0 || i.Call.Interface != nil {
		return
	}
	i.Call = middleware.CallOf(callee)
	i.Call.Name = cmp.Or(i.Call.Name, callee)
}

// HasLine reports whether the Site is the user's, or in a script.
func (i *Info) HasLine() bool { return i.Own >= 0 || i.Site >= 0 && i.Frames[i.Site].IsPython() }

// NextOwn returns the index of the user's frame that has called another, or -1.
func (i *Info) NextOwn(frame int) int {
	for next := frame + 1; next < len(i.Frames); next++ {
		if f := i.Frames[next]; isOwn(f) && f.Function != "_start" {
			return next
		}
	}
	return -1
}

// CallLibrary names the library that the user's code calls, or is empty.
func (i *Info) CallLibrary() string {
	if i.CallFrame < 0 {
		return ""
	}
	if library := i.Frames[i.CallFrame].Library; library != "" && library != middleware.Headers {
		return library
	}
	if i.Call.Interface != nil { // it is inlined, or linked in
		return i.Call.Interface.Name
	}
	return i.Frames[i.CallFrame].Library
}

// callIn finds the call that some frames are under: the outermost that a reader of the user's line would know.
// It looks through an interpreter and the bindings of a language.
func callIn(frames []Frame) (index int, call middleware.Call) {
	index = -1
	entered := "" // the module that the call has gone into, as long as its frames have no names
	for i, f := range slices.Backward(frames) {
		if entered != "" && f.Module != entered {
			break
		}
		if known := middleware.CallOf(f.Function); known.Interface != nil && !f.IsPython() {
			return i, known
		}
		isInterpreter := f.Library == middleware.Python && !f.IsPython() && middleware.PythonPackage(f.ModulePath) == ""
		if isInterpreter {
			continue
		}
		// A call of malloc is no news, and under a library's call it is the library's.
		isAllocator := i == 0 && f.Library == "" || isAllocatorCall(f.Function)
		isUnnamedYet := index < 0 || frames[index].Function == "" && frames[index].Module == f.Module
		if isUnnamedYet && !isAllocator && (index < 0 || f.Function != "") {
			index = i
		}
		library := f.KnownLibrary()
		passesOn := library == nil || library.Role == middleware.Conduit || f.Library == middleware.Python
		if passesOn || middleware.IsBinding(f.Library, f.Module, f.Function) {
			continue
		}
		if f.Function != "" {
			break
		}
		entered = f.Module
	}
	if index >= 0 {
		call.Name = frames[index].Function
	}
	return index, call
}

// wrapperName is that of a function that only hands out memory, once it is in lower case and has no underscores.
var wrapperName = regexp.MustCompile(`^(?:` +
	`\w{0,10}?(?:[mc]|re)alloc(?:ordie|check(?:ed)?|safe|aligned|array|wrapper|[0-9]d?)?|\w{0,8}strn?dup|` +
	`(?:x|my|safe|checked|aligned|mem)?alloc(?:ate)?(?:ordie|aligned|zeroed|bytes)?|operatornew.*` +
	`)$`)

func isWrapperName(function string) bool {
	if end := strings.IndexAny(function, "<("); end > 0 {
		function = function[:end]
	}
	if !strings.Contains(function, "operator new") {
		function = function[strings.LastIndexAny(function, ": ")+1:]
	}
	plain := strings.ToLower(strings.ReplaceAll(strings.ReplaceAll(function, "_", ""), " ", ""))
	return wrapperName.MatchString(plain)
}
