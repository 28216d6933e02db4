package analyzer

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Suppression hides the stacks that have a frame whose function, source file or module matches.
type Suppression struct {
	// Pattern matches anywhere in a name. * is any text, and ^ and $ tie it to the name's start and end.
	Pattern string `json:"pattern"`
	File    string `json:"file"`
	Line    int    `json:"line"`
	// A report fills in the rest: how many findings it hid, each counted once for each process, and their size.
	Hits  int64 `json:"hits"`
	Count int64 `json:"count"`
	Bytes int64 `json:"bytes"`
}

// ParseSuppressions reads lines of LeakSanitizer's form, leak:pattern, and comments that start with #. Name is for messages.
func ParseSuppressions(name string, contents io.Reader) ([]Suppression, error) {
	const largest = 1 << 20
	raw, err := io.ReadAll(io.LimitReader(contents, largest+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	} else if len(raw) > largest {
		return nil, fmt.Errorf("%s is over 1 MiB, so it is no suppression file", name)
	}
	trim := func(text string) string {
		return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || r == '\x1a' })
	}
	var suppressions []Suppression
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(decodeText(raw)), "\n") {
		if line = trim(line); line == "" || line[0] == '#' {
			continue
		}
		sort, pattern, _ := strings.Cut(trailingComment.ReplaceAllString(line, ""), ":")
		if pattern = trim(pattern); !strings.EqualFold(trim(sort), "leak") || pattern == "" || strings.ContainsFunc(pattern, unicode.IsControl) {
			return nil, fmt.Errorf("%s, line %d: %.60q is not of the form leak:pattern", name, i+1, line)
		}
		suppressions = append(suppressions, Suppression{Pattern: pattern, File: name, Line: i + 1})
	}
	return suppressions, nil
}

// C++ has names such as {lambda()#1}, but none with a space before the sign.
var trailingComment = regexp.MustCompile(`\s#.*`)

// decodeText takes the UTF-16 that some editors on Windows save.
func decodeText(raw []byte) string {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(raw, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(raw, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return string(raw)
	}
	var codes []uint16
	for ; len(raw) >= 2; raw = raw[2:] {
		codes = append(codes, order.Uint16(raw))
	}
	return string(utf16.Decode(codes))
}

func (s *Suppression) matches(name string) bool {
	pattern, fromStart := strings.CutPrefix(s.Pattern, "^")
	pattern, toEnd := strings.CutSuffix(pattern, "$")
	parts := strings.Split(pattern, "*")
	for i, part := range parts {
		at := strings.Index(name, part)
		if toEnd && i == len(parts)-1 && strings.HasSuffix(name, part) {
			at = len(name) - len(part)
		}
		if at < 0 || fromStart && i == 0 && at > 0 {
			return false
		}
		name = name[at+len(part):]
	}
	return !toEnd || name == ""
}

// suppress returns what is left of an observation.
func (a *Analyzer) suppress(h *holding, o *observation) *observation {
	for i := range a.report.Suppressions {
		s := &a.report.Suppressions[i]
		if o == nil || o.verdict == Benign {
			break
		}
		var hidden *observation
		hidden, o = h.split(o, func(stack trace.ID) bool {
			return slices.ContainsFunc(h.trace.stack(stack), func(f Frame) bool {
				return slices.ContainsFunc([]string{f.Function, f.File, f.FilePath, f.Module, f.ModulePath}, func(name string) bool { return name != "" && s.matches(name) })
			})
		})
		if hidden != nil {
			s.Hits, s.Count, s.Bytes = s.Hits+1, s.Count+hidden.amount().Count, s.Bytes+hidden.amount().Bytes
		}
	}
	return o
}
