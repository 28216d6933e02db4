// Package middleware is what mrtrace knows about the libraries between a
// program and its memory. All of it is in the table in table.go.
package middleware

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Library is a family of modules.
type Library struct {
	Name string
	Role Role
	// These are prefixes. Functions are for a library that is linked in, or inlined.
	modules, functions []string
	// Hooks says that it patches the C library's mmap and the like.
	Hooks       bool
	IsTransport bool
	// The first match in the constants of a module with this prefix is the version.
	versionIn string
	version   *regexp.Regexp
	stores    []Store
}

// Role is what a library has to do with the memory that is acquired through it.
type Role int

// The roles.
const (
	Owner       Role = iota // it decides when to acquire and release
	Conduit                 // it passes the call on
	Interpreter             // it owns the memory for code that stacks don't show
)

// Store is a cache or a pool that a library keeps.
type Store struct {
	kinds []trace.Kind
	marks []string // functions, one of which is on the stack; none for any stack through the library
	// Lazy caches hold on to what their user is done with.
	Lazy     bool
	isPool   bool // which grows in the marked function, for whichever caller finds it empty
	Advice   string
	settings []Setting
}

// Setting is an environment variable that bounds a store.
type Setting struct {
	Name string
	// Value can have {size}, {bytes} and {count} in it, for a bound.
	Value, Default string
	from, before   string // versions
}

func hasPrefix(text string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// Of returns the library that a frame belongs to, or nil for the user's own code.
func Of(module, modulePath, function string) *Library {
	for i := range libraries {
		if hasPrefix(module, libraries[i].modules) {
			return &libraries[i]
		}
	}
	if name, found := pythonPackage(modulePath); found {
		return &Library{Name: name, Role: Interpreter}
	}
	if name, _, isLibrary := strings.Cut(module, ".so"); isLibrary && (hasPrefix(modulePath, systemFolders) || hasPrefix(module, commonLibraries)) {
		return &Library{Name: name}
	}
	// A template's name starts with its result type.
	name := function[:strings.IndexAny(function+"(", "<(")]
	for i := range libraries {
		if hasPrefix(function, libraries[i].functions) || hasPrefix(name[strings.LastIndex(name, " ")+1:], libraries[i].functions) {
			return &libraries[i]
		}
	}
	return nil
}

func pythonPackage(modulePath string) (name string, found bool) {
	for _, folder := range []string{"/site-packages/", "/dist-packages/"} {
		if _, rest, found := strings.Cut(modulePath, folder); found {
			name, _, _ = strings.Cut(rest, "/")
			name, _, _ = strings.Cut(name, ".")
			return name, true
		}
	}
	return "Python", path.Base(path.Dir(modulePath)) == "lib-dynload"
}

// Version finds a library's version in a module's constants, which it reads only if need be.
func Version(module string, constants func() []byte) string {
	for _, l := range libraries {
		if l.version != nil && hasPrefix(module, l.modules) && strings.HasPrefix(module, l.versionIn) {
			if match := l.version.FindSubmatch(constants()); match != nil {
				return string(match[1])
			}
		}
	}
	return ""
}

// StoreOf returns the store that a stack with these functions adds to, or nil.
func (l *Library) StoreOf(kind trace.Kind, functions []string) *Store {
	for i, store := range l.stores {
		if slices.Contains(store.kinds, kind) && (len(store.marks) == 0 || slices.ContainsFunc(functions, func(f string) bool { return hasPrefix(f, store.marks) })) {
			return &l.stores[i]
		}
	}
	return nil
}

// GrowsIn reports whether a function is where a pool takes more memory.
func (s *Store) GrowsIn(function string) bool { return s.isPool && hasPrefix(function, s.marks) }

// Settings returns those that a version has. With no version, it returns the newest's.
func (s *Store) Settings(version string) []Setting {
	return slices.DeleteFunc(slices.Clone(s.settings), func(setting Setting) bool {
		if version == "" {
			return setting.before != ""
		}
		return setting.from != "" && isOlder(version, setting.from) || setting.before != "" && !isOlder(version, setting.before)
	})
}

// DependsOnVersion reports whether older versions have other settings.
func (s *Store) DependsOnVersion() bool {
	return slices.ContainsFunc(s.settings, func(setting Setting) bool { return setting.before != "" })
}

func isOlder(a, b string) bool {
	numbers := func(version string) (list []int) {
		for part := range strings.SplitSeq(version, ".") {
			n, _ := strconv.Atoi(part)
			list = append(list, n)
		}
		return list
	}
	return slices.Compare(numbers(a), numbers(b)) < 0
}

// IsSetting reports whether an environment variable bears on one of the stores.
func IsSetting(name string) bool {
	return hasPrefix(name, relatedSettings) || slices.ContainsFunc(libraries, func(l Library) bool {
		return slices.ContainsFunc(l.stores, func(s Store) bool {
			return slices.ContainsFunc(s.settings, func(setting Setting) bool { return setting.Name == name })
		})
	})
}
