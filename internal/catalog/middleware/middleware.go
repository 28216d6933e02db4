// Package middleware is what mrtrace knows about the libraries between a program and its memory:
// how to recognise their frames, which caches and pools they keep, and which settings bound those.
//
// table.go has a [Library] for each. A library has a [Store] for each cache or pool, and a store has a [Setting]
// for each environment variable that bounds it. caches.go has the stores that have a [Bound] by default.
// interfaces.go pairs the calls that make objects with those that release them, and whose.go tells a library's
// code from the user's. hardware.go has the [Hardware] whose libraries have no probes.
//
// # Adding a setting
//
// Say that UCX 1.23 gains UCX_GDR_COPY_RCACHE_MAX_SIZE. Find UCX's store for trace.KindGDR, and add to its settings:
//
//	{Name: "UCX_GDR_COPY_RCACHE_MAX_SIZE", Value: "{size}", Default: "no limit", from: "1.23"},
//
// That is all. Traces now keep the variable, and a finding in that store says, for that version or a later one,
// "set UCX_GDR_COPY_RCACHE_MAX_SIZE=64M (not set in the job; default: no limit)".
//
// # Adding a library
//
// Add a row to libraries. This one has a registration cache:
//
//	{
//		Name:    "Acme",
//		modules: []string{"libacme"},
//		stores: []Store{
//			{
//				kinds:    regions,
//				Lazy:     true,
//				Advice:   "Acme's cache keeps each region. Reuse the buffers, or bound the cache.",
//				settings: []Setting{{Name: "ACME_CACHE_ENTRIES", Value: "{count}", Default: "no limit"}},
//			},
//		},
//	},
//
// The tests check every row, and that no earlier row hides it.
package middleware

import (
	"regexp"
	"slices"
	"strings"
)

// Library is a family of modules. Callers must not change one.
type Library struct {
	// Name is what reports call it.
	Name string
	Role Role
	// Hooks says that it patches the C library's mmap and the like.
	Hooks bool
	// IsTransport says that it moves messages, and so keeps buffers for them.
	IsTransport bool

	// modules are prefixes of the names of its files.
	modules []string
	// functions are prefixes of its functions, for when it is linked into another file, or inlined.
	functions []string

	// versionIn is the prefix of those of its modules that have its version among their constants.
	versionIn string
	// version finds that, as the first group of its first match.
	version *regexp.Regexp

	// faults has a sentence for each version that is known to leak.
	faults map[string]string

	// stores are tried in order, so those with functions go before those without.
	stores []Store
}

// Role is what a library has to do with the memory that is acquired through it.
type Role int

// The roles.
const (
	Owner       Role = iota // it decides when to acquire and release
	Conduit                 // it passes the call on
	Interpreter             // it owns the memory for the scripts that it runs
)

// Named returns the row of a library, or nil.
func Named(name string) *Library { return byName[name] }

var byName = func() map[string]*Library {
	rows := map[string]*Library{}
	for i := range libraries {
		rows[libraries[i].Name] = &libraries[i]
	}
	return rows
}()

// OfModule returns the row of the library that a file of code is part of, or nil.
func OfModule(module string) *Library {
	for i := range libraries {
		if hasAnyPrefix(module, libraries[i].modules) {
			return &libraries[i]
		}
	}
	return nil
}

func ofFunction(function string) *Library {
	name := withoutResultType(function)
	for i := range libraries {
		if hasAnyPrefix(function, libraries[i].functions) || hasAnyPrefix(name, libraries[i].functions) {
			return &libraries[i]
		}
	}
	return nil
}

// withoutResultType returns "std::sort" for "void std::sort<int>", as a template's name starts with that type.
func withoutResultType(function string) string {
	if end := strings.IndexAny(function, "<("); end >= 0 {
		function = function[:end]
	}
	return function[strings.LastIndex(function, " ")+1:]
}

func hasAnyPrefix(text string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}
