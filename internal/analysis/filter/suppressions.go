package filter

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

	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
)

// Suppression hides the stacks that have a frame whose function, source file or module
// matches. Its fields are those of analyzer.Suppression, which documents them.
type Suppression struct {
	Pattern string
	File    string
	Line    int
	Hits    int64
	Count   int64
	Bytes   int64
}

func (s *Suppression) matchesStack(stack *stacks.Stack) bool {
	return slices.ContainsFunc(stack.Frames, stacks.Pattern(s.Pattern).Matches)
}

// ParseSuppressions reads lines of LeakSanitizer's form, leak:pattern, and
// comments that start with #. An error gives the name, and the line at fault.
func ParseSuppressions(name string, contents io.Reader) ([]Suppression, error) {
	const largestFile = 1 << 20
	raw, err := io.ReadAll(io.LimitReader(contents, largestFile+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if len(raw) > largestFile {
		return nil, fmt.Errorf("%s is over 1 MiB, so it is no suppression file", name)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(decodeText(raw))
	var suppressions []Suppression
	for i, line := range strings.Split(text, "\n") {
		line = trimInvisible(line)
		if line == "" || line[0] == '#' {
			continue
		}
		pattern, isValid := parseLine(line)
		if !isValid {
			return nil, fmt.Errorf("%s, line %d: %.60q is not of the form leak:pattern", name, i+1, line)
		}
		suppressions = append(suppressions, Suppression{Pattern: pattern, File: name, Line: i + 1})
	}
	return suppressions, nil
}

// C++ has names such as {lambda()#1}, but none with a space before the sign.
var trailingComment = regexp.MustCompile(`\s#.*`)

func parseLine(line string) (pattern string, isValid bool) {
	keyword, pattern, _ := strings.Cut(trailingComment.ReplaceAllString(line, ""), ":")
	pattern = trimInvisible(pattern)
	isLeak := strings.EqualFold(trimInvisible(keyword), "leak")
	return pattern, isLeak && pattern != "" && !strings.ContainsFunc(pattern, unicode.IsControl)
}

// trimInvisible takes off spaces, byte-order marks and their like, and DOS's end of file.
func trimInvisible(text string) string {
	return strings.TrimFunc(text, func(r rune) bool {
		return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || r == '\x1a'
	})
}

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

// matchesLineOf reports whether the pattern names a stack's site as a file and a line.
func (s *Suppression) matchesLineOf(stack *stacks.Stack) bool {
	pattern := stacks.Pattern(s.Pattern)
	return stack.Site >= 0 && pattern.IsOfLine() && pattern.Matches(stack.Frames[stack.Site])
}
