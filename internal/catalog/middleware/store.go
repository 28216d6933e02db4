package middleware

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Store is a cache or a pool that a library keeps. Callers must not change one.
type Store struct {
	// kinds are those of its objects.
	kinds []trace.Kind
	// functions are prefixes, one of which a stack must have. With none, any stack through the library fits.
	functions []string
	// isPool says that it grows in those functions, for whichever caller finds it empty.
	isPool bool
	// Lazy says that it is a cache that holds on to what its user is done with.
	Lazy bool
	// Advice is whole sentences for a user who sees it grow. A report adds the settings to them.
	Advice string
	// settings are alternatives, each of which bounds it, unless NeedsAllSettings.
	settings         []Setting
	NeedsAllSettings bool
	// Bound is nil unless the library bounds it by default. Only a store with functions can have one.
	Bound *Bound
}

// Setting is an environment variable that bounds a store.
// A library reads it when it starts, so a change needs a restart.
type Setting struct {
	Name string
	// Value is what to suggest. For a bound that suits the job, it can have in it
	// {size}, which gives the like of 64M, {bytes}, which gives 67108864, or {count}.
	Value string
	// Default says in a word or two what holds when it is not set.
	Default string

	// from is the first version that has it, and before the first that no longer does. Either may be empty.
	from, before string
}

// StoreOf returns the store that a stack with these functions adds to, or nil.
func (l *Library) StoreOf(kind trace.Kind, functions []string) *Store {
	for i := range l.stores {
		if l.stores[i].fits(kind, functions) {
			return &l.stores[i]
		}
	}
	return nil
}

func (s *Store) fits(kind trace.Kind, stack []string) bool {
	if !slices.Contains(s.kinds, kind) {
		return false
	}
	return len(s.functions) == 0 || slices.ContainsFunc(stack, s.HasFunction)
}

// HasFunction reports whether a function is one of those by which the store is known.
func (s *Store) HasFunction(function string) bool { return hasAnyPrefix(function, s.functions) }

// IsPool reports whether it grows for whichever caller finds it empty.
func (s *Store) IsPool() bool { return s.isPool }

// GrowsIn reports whether a function is where a pool takes more memory.
func (s *Store) GrowsIn(function string) bool { return s.isPool && s.HasFunction(function) }

// Settings returns those that a version of the library has. With no version, it returns the newest's.
func (s *Store) Settings(version string) []Setting {
	return slices.DeleteFunc(slices.Clone(s.settings), func(setting Setting) bool { return !setting.isIn(version) })
}

func (s Setting) isIn(version string) bool {
	if version == "" {
		return s.before == ""
	}
	hasCome := s.from == "" || !isOlder(version, s.from)
	hasGone := s.before != "" && !isOlder(version, s.before)
	return hasCome && !hasGone
}

// DependsOnVersion reports whether older versions have other settings.
func (s *Store) DependsOnVersion() bool {
	return slices.ContainsFunc(s.settings, func(setting Setting) bool { return setting.before != "" })
}

// IsSetting reports whether an environment variable bears on one of the stores.
func IsSetting(name string) bool { return settingNames[name] || hasAnyPrefix(name, relatedSettings) }

var settingNames = func() map[string]bool {
	names := map[string]bool{}
	for _, library := range libraries {
		for _, store := range library.stores {
			for _, setting := range store.settings {
				names[setting.Name] = true
			}
		}
	}
	return names
}()
