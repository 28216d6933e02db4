package middleware

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// TestEveryRow finds the slips that can be made in adding to the table.
func TestEveryRow(t *testing.T) {
	for i := range libraries {
		library := &libraries[i]
		t.Run(library.Name, func(t *testing.T) {
			checkLibrary(t, library)
			for j := range library.stores {
				checkStore(t, library, j)
			}
		})
	}
}

func checkLibrary(t *testing.T, l *Library) {
	first := slices.IndexFunc(libraries, func(other Library) bool { return other.Name == l.Name })
	if l.Name == "" || &libraries[first] != l || len(l.modules) == 0 && l.Name != Headers {
		t.Error("a library needs modules, and a Name of its own")
	}
	for _, module := range l.modules {
		if got := OfModule(module); got != l {
			t.Errorf("an earlier row, %s, takes the module %q", got.Name, module)
		}
	}
	for _, function := range l.functions {
		if got := ofFunction(function); got != l {
			t.Errorf("an earlier row, %s, takes the function %q", got.Name, function)
		}
	}
	if (l.version == nil) != (l.versionIn == "") || l.version != nil && l.version.NumSubexp() != 1 {
		t.Error("versionIn and version go together, and version has one group")
	}
}

func checkStore(t *testing.T, l *Library, index int) {
	store := &l.stores[index]
	if len(store.kinds) == 0 || !strings.HasSuffix(strings.TrimSuffix(store.Advice, ")"), ".") {
		t.Errorf("store %d needs kinds, and Advice in whole sentences", index)
	}
	if store.isPool && len(store.functions) == 0 {
		t.Errorf("store %d is a pool, and needs the functions in which it grows", index)
	}
	if store.Bound != nil {
		checkBound(t, store)
	}
	for _, kind := range store.kinds {
		if l.StoreOf(kind, store.functions) != store {
			t.Errorf("an earlier store takes the %v of store %d", kind, index)
		}
	}
	for _, setting := range store.settings {
		checkSetting(t, l, setting)
	}
}

func checkBound(t *testing.T, store *Store) {
	b := store.Bound
	if b.Cache == "" || b.Scope == "" || len(store.functions) == 0 {
		t.Errorf("the bound of %q needs a Cache, a Scope, and a store with functions", b.Cache)
	}
	countsEntries := b.entries > 0 && len(b.variables) > 0
	if countsEntries == (b.Bytes > 0) {
		t.Errorf("%s needs either Bytes, or entries and variables", b.Cache)
	}
	for _, name := range b.variables {
		if !IsSetting(name) {
			t.Errorf("%q is no variable that a trace keeps", name)
		}
	}
}

var (
	variableName = regexp.MustCompile(`^[A-Z]\w*$`)
	settingValue = regexp.MustCompile(`^([^{}]|\{(size|bytes|count)\})+$`)
	versionOrNot = regexp.MustCompile(`^(\d+(\.\d+)*)?$`)
)

func checkSetting(t *testing.T, l *Library, s Setting) {
	if !variableName.MatchString(s.Name) || !IsSetting(s.Name) {
		t.Errorf("%q is no variable that a trace keeps", s.Name)
	}
	if !settingValue.MatchString(s.Value) || s.Default == "" {
		t.Errorf("%s needs a Default, and a Value with no braces but {size}, {bytes} or {count}", s.Name)
	}
	if !versionOrNot.MatchString(s.from) || !versionOrNot.MatchString(s.before) {
		t.Errorf("%s: a version is numbers and dots", s.Name)
	}
	if s.from != "" && !s.isIn(s.from) {
		t.Errorf("%s is in no version: from must be older than before", s.Name)
	}
	if s.from+s.before != "" && l.version == nil {
		t.Errorf("%s depends on the version, so the library needs versionIn and version", s.Name)
	}
}
