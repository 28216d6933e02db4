package stacks

import (
	"regexp"
	"strconv"
	"strings"
)

// Pattern matches anywhere in a name. * is any text, and ^ and $ tie it to the name's start and end.
// One that ends in a colon and a number matches that line of the files that the rest matches.
type Pattern string

var lineSuffix = regexp.MustCompile(`^(.*[^:]):(\d+)\$?$`)

// Matches tries a frame's function, source file and module. A script's module, the interpreter, is not tried.
func (p Pattern) Matches(f Frame) bool {
	if strings.Contains(string(p), ":") {
		if parts := lineSuffix.FindStringSubmatch(string(p)); parts != nil {
			return strconv.Itoa(f.Line) == parts[2] && Pattern(parts[1]).isFileOf(f)
		}
	}
	inSource := p.matchesName(f.Function) || p.matchesName(f.File) || p.matchesName(f.FilePath)
	return inSource || !f.IsPython() && (p.matchesName(f.Module) || p.matchesName(f.ModulePath))
}

// IsOfLine reports whether it names one line.
func (p Pattern) IsOfLine() bool { return lineSuffix.MatchString(string(p)) }

// isFileOf takes whole names, so that halo.c:12 is no line of old_halo.cpp.
func (p Pattern) isFileOf(f Frame) bool {
	name := Pattern(strings.TrimPrefix(string(p), "^"))
	return ("^" + name + "$").matchesName(f.FilePath) || ("/" + name + "$").matchesName(f.FilePath)
}

func (p Pattern) matchesName(name string) bool {
	if name == "" {
		return false
	}
	pattern, fromStart := strings.CutPrefix(string(p), "^")
	pattern, toEnd := strings.CutSuffix(pattern, "$")
	parts := strings.Split(pattern, "*")
	for i, part := range parts {
		at := strings.Index(name, part)
		if toEnd && i == len(parts)-1 && strings.HasSuffix(name, part) {
			at = len(name) - len(part)
		}
		missesStart := fromStart && i == 0 && at > 0
		if at < 0 || missesStart {
			return false
		}
		name = name[at+len(part):]
	}
	return !toEnd || name == ""
}
