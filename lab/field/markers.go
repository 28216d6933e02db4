package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// markerComment ends a fixture's line that leaks, as in "// LEAK slow in log_step". The last word is a regexp for
// the native function that has to be on the leak's stack. In a script, that is one that the line calls.
var markerComment = regexp.MustCompile(`(?://|#|!) LEAK (\S+) in (\S+)$`)

// marker is one line that leaks.
type marker struct {
	file     string // without its folder
	line     int
	function *regexp.Regexp
}

func fixturesFolder() string { return filepath.Join(testenv.Root(), "fixtures", "field") }

// readMarkers returns the markers in the fixtures' sources, by their names.
func readMarkers() (map[string][]marker, error) {
	paths, err := filepath.Glob(filepath.Join(fixturesFolder(), "*", "*.*"))
	if err != nil {
		return nil, err
	}
	markers := map[string][]marker{}
	for _, path := range paths {
		source, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		for index, text := range strings.Split(string(source), "\n") {
			words := markerComment.FindStringSubmatch(text)
			if words == nil {
				continue
			}
			function, err := wholeName(words[2])
			if err != nil {
				return nil, fmt.Errorf("%s:%d: %w", path, index+1, err)
			}
			found := marker{file: filepath.Base(path), line: index + 1, function: function}
			markers[words[1]] = append(markers[words[1]], found)
		}
	}
	return markers, nil
}

// wholeName compiles a regexp for a function's name, which may have a scope before it and parameters after it.
func wholeName(pattern string) (*regexp.Regexp, error) {
	return regexp.Compile(`\b(?:` + pattern + `)\b`)
}

// isOnStack reports whether the marker's function or line is on the finding's stack.
func (m marker) isOnStack(f analyzer.Finding) bool {
	return slices.ContainsFunc(f.Stack, func(frame analyzer.Frame) bool {
		return m.function.MatchString(frame.Function) || frame.File == m.file && frame.Line == m.line
	})
}

// isNamed reports whether the marker's line is the one that the finding calls the user's own.
func (m marker) isNamed(f analyzer.Finding) bool {
	if f.OwnFrame < 0 || f.OwnFrame >= len(f.Stack) {
		return false
	}
	own := f.Stack[f.OwnFrame]
	return own.File == m.file && own.Line == m.line
}
