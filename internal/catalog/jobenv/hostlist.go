package jobenv

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var hostPattern = regexp.MustCompile(`(?:[^,\[]|\[[^\]]*\])+`)

// listHasHost reads Slurm's short form, such as gpu[01-04,09],rack[1-2]n7.
func listHasHost(list, host string) bool {
	return slices.ContainsFunc(hostPattern.FindAllString(list, -1), func(pattern string) bool {
		return matchesHost(pattern, host)
	})
}

func matchesHost(pattern, host string) bool {
	prefix, rest, hasRanges := strings.Cut(pattern, "[")
	if !hasRanges {
		return pattern == host
	}
	ranges, suffix, _ := strings.Cut(rest, "]")
	numbered, hasPrefix := strings.CutPrefix(host, prefix)
	afterNumber := strings.TrimLeft(numbered, "0123456789")
	number, err := strconv.Atoi(strings.TrimSuffix(numbered, afterNumber))
	if !hasPrefix || err != nil || !matchesHost(suffix, afterNumber) {
		return false
	}
	return slices.ContainsFunc(strings.Split(ranges, ","), func(span string) bool {
		ends := strings.Split(span, "-")
		first, _ := strconv.Atoi(ends[0])
		last, _ := strconv.Atoi(ends[len(ends)-1])
		return first <= number && number <= last
	})
}
