package middleware

import "strconv"

// Bound is what limits a cache that the library bounds by itself. Until such a cache has filled, it looks like a leak.
// Stores that have the same *Bound are one cache. Callers must not change one.
type Bound struct {
	// Cache names it, and fits into a sentence.
	Cache string
	// Scope follows the bound in a sentence, such as "for each open file".
	Scope string

	// Bytes is the bound of a cache that counts those. Less memory than that is certain to be below it.
	Bytes int64
	// entries is the default bound of a cache that counts those, and variables replace it. The highest counts.
	entries   int64
	variables []string

	// DoubtBelow is a sentence that says why less than the bound can be a leak. It is empty if it can't.
	DoubtBelow string
	// DoubtAbove is a sentence that says why more than the bound need not be a leak. It is empty if it is one.
	DoubtAbove string

	// handles are prefixes of the functions that make what a program has to close.
	// Until it does, the cache can't evict what that refers to.
	handles []string
}

// Entries returns the bound of a cache that counts entries. Lookup gives a variable's value in the job, or "".
func (b *Bound) Entries(lookup func(name string) string) (most int64) {
	for _, name := range b.variables {
		entries, err := strconv.ParseInt(lookup(name), 10, 64)
		if err != nil {
			entries = b.entries
		}
		most = max(most, entries)
	}
	return most
}

// MakesHandle reports whether a function makes something that keeps entries in the cache until it is closed.
func (b *Bound) MakesHandle(function string) bool { return hasAnyPrefix(function, b.handles) }
