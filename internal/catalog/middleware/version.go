package middleware

import (
	"slices"
	"strconv"
	"strings"
)

// Version finds a library's version, such as "1.16.0", in a module's constants, or returns "".
// It calls constants, which returns the module's .rodata, only for a module that can have one.
func Version(module string, constants func() []byte) string {
	for _, l := range libraries {
		hasVersion := l.version != nil && hasAnyPrefix(module, l.modules) && strings.HasPrefix(module, l.versionIn)
		if !hasVersion {
			continue
		}
		if match := l.version.FindSubmatch(constants()); match != nil {
			return string(match[1])
		}
	}
	return ""
}

// isOlder reports whether version a comes before b.
func isOlder(a, b string) bool { return slices.Compare(versionNumbers(a), versionNumbers(b)) < 0 }

func versionNumbers(version string) []int {
	var numbers []int
	for part := range strings.SplitSeq(version, ".") {
		n, _ := strconv.Atoi(part)
		numbers = append(numbers, n)
	}
	return numbers
}

// KnownFault returns a sentence on a leak that a version of the library is known to have, or "".
func (l *Library) KnownFault(version string) string { return l.faults[version] }
