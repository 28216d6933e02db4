package middleware

import (
	"path"
	"regexp"
	"strings"
)

// Code is a library's if it lies where software is installed, and otherwise the user's.
// An executable is the user's wherever it is: that is the program which they have asked about.

// The names of libraries that other packages need.
const (
	Python = "Python"
	// System stands for the C library, the runtimes of compilers, and allocators.
	System = "the system"
	// Headers stands for the templates and inline functions of all installed headers.
	Headers = "installed headers"
)

// installFolders start the paths under which a system or a site installs software.
var installFolders = []string{
	"/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/", "/usr/include/", "/usr/local/lib/", "/usr/local/lib64/",
	"/usr/local/include/", "/usr/local/cuda", "/usr/mpi/", "/opt/", "/nix/store/", "/gnu/store/", "/cvmfs/",
}

// commonLibraries start the names of files that are nobody's own code, wherever they were unpacked.
var commonLibraries = []string{
	"libopenblas", "libblas", "liblapack", "libscalapack", "libmkl", "libfftw", "libhwloc", "libiomp5", "libimf",
	"libcublas", "libcudnn", "libcufft", "libcusparse", "libcusolver", "libcurand", "libnvshmem", "libnvidia-",
	"libhcoll", "libsharp",
}

// Code is what is known of a frame.
type Code struct {
	Module, ModulePath string
	Function, File     string
	IsPython           bool
	// These say that the module, and the source file, lie in a package manager's tree.
	ModuleIsInstalled, FileIsInstalled bool
}

// Whose names the library that some code belongs to. It returns "" for the user's.
func Whose(c Code) string {
	if c.IsPython {
		return whoseScript(c)
	}
	if library := OfModule(c.Module); library != nil {
		return library.Name
	}
	if name := PythonPackage(c.ModulePath); name != "" {
		return name
	}
	name, _, isShared := strings.Cut(c.Module, ".so")
	isInstalled := c.ModuleIsInstalled || hasAnyPrefix(c.ModulePath, installFolders)
	if isShared && (isInstalled || hasAnyPrefix(c.Module, commonLibraries)) {
		return name
	}
	if library := ofFunction(c.Function); library != nil {
		return library.Name
	}
	isHeader := strings.Contains(c.File, "/include/")
	if isHeader && (c.FileIsInstalled || hasAnyPrefix(c.File, installFolders) || PythonPackage(c.File) != "") {
		return Headers
	}
	return ""
}

func whoseScript(c Code) string {
	if strings.HasPrefix(c.File, "<frozen ") {
		return Python
	}
	if name := PythonPackage(c.File); name != "" {
		return name
	}
	if c.FileIsInstalled && path.Base(path.Dir(c.File)) == "bin" { // such as torchrun, which only calls its package
		return path.Base(c.File)
	}
	return ""
}

var standardLibrary = regexp.MustCompile(`/lib(64)?/python3\.\d+t?/`)

// PythonPackage returns the package that a file is installed in: Python for the standard library, and "" for none.
func PythonPackage(file string) string {
	for _, folder := range []string{"/site-packages/", "/dist-packages/"} {
		if _, rest, found := strings.Cut(file, folder); found {
			name, _, _ := strings.Cut(rest, "/")
			name, _, _ = strings.Cut(name, ".")
			return name
		}
	}
	if strings.Contains(file, "/python3.") && standardLibrary.MatchString(file) {
		return Python
	}
	return ""
}
