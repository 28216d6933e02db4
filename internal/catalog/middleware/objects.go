package middleware

import (
	"path"
	"slices"
	"strings"
)

// Interface is a library's calls, as its users know them. interfaces.go has the table. Callers must not change one.
type Interface struct {
	Name string
	// prefixes start the names of its calls.
	prefixes []string
	// IsComplete says that the table has every call of it that makes an object.
	IsComplete bool
	// InPython is a sentence on the binding's own ways, or empty.
	InPython string
	// inFortran gives a call's name there. It is nil if that is the same.
	inFortran func(call string) string
	objects   []Object
}

// Object is a sort of thing that a program has to release.
type Object struct {
	// Title names several of them, and fits into a sentence.
	Title string
	// makers are patterns of the calls that return one, as path.Match takes them. The first match counts.
	makers []string
	// Release is the call that gives one back, and others are those that do so too.
	Release string
	others  []string
	// InPython is the method of mpi4py or petsc4py that does, or empty.
	InPython string
	// IsRequest says that it stands for one transfer. It takes host memory, and is no cause of any other.
	IsRequest bool
}

// Call is one of an interface's. Its zero value is that of any other function.
type Call struct {
	Name      string
	Interface *Interface
	// Makes is nil if it returns nothing to release, as far as is known.
	Makes *Object
}

// CallOf returns the call that a function is.
func CallOf(function string) Call {
	if strings.HasPrefix(function, "PMPI_") {
		function = function[1:]
	}
	for i := range interfaces {
		known := &interfaces[i]
		if hasAnyPrefix(function, known.prefixes) && isPublicName(function) {
			return Call{Name: function, Interface: known, Makes: known.objectOf(function)}
		}
	}
	return Call{}
}

// isPublicName leaves out C++, Fortran's stubs, and what libraries mark as their own.
func isPublicName(function string) bool {
	isInternal := strings.HasSuffix(function, "_") || strings.Contains(function, "__")
	return !isInternal && !strings.ContainsAny(function, ":<( ")
}

func (i *Interface) objectOf(call string) *Object {
	// MPI has a second form of many calls, for large counts.
	call = strings.TrimSuffix(call, "_c")
	fits := func(pattern string) bool {
		matches, _ := path.Match(pattern, call)
		return matches
	}
	for j := range i.objects {
		if slices.ContainsFunc(i.objects[j].makers, fits) {
			return &i.objects[j]
		}
	}
	return nil
}

// InFortran returns the name that a call has there.
func (i *Interface) InFortran(call string) string {
	if i.inFortran == nil {
		return call
	}
	return i.inFortran(call)
}

// IsReleasedBy reports whether a call gives such an object back.
func (o *Object) IsReleasedBy(call string) bool {
	return call == o.Release || slices.Contains(o.others, call)
}

// bindingModules start the names of the files that only offer an interface in another language.
var bindingModules = []string{
	"libmpi_mpifh", "libmpi_usempi", "libmpi_cxx", "libmpifort", "libmpichfort", "libmpicxx", "libmpichcxx",
	"libnetcdff", "libnetcdf_c++",
}

// IsBinding reports whether a frame only passes the user's call on from another language.
func IsBinding(library, module, function string) bool {
	isFortranStub := strings.HasSuffix(function, "_") && !strings.HasSuffix(function, "__")
	return library == "mpi4py" || library == "petsc4py" || hasAnyPrefix(module, bindingModules) ||
		library == "HDF5" && strings.Contains(module, "fortran") || library == "PETSc" && isFortranStub
}
