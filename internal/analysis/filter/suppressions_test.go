package filter

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
)

func parse(t *testing.T, text string) []Suppression {
	t.Helper()
	suppressions, err := ParseSuppressions("s", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return suppressions
}

func TestSuppressionFilesAsPeopleSaveThem(t *testing.T) {
	want := fmt.Sprint(parse(t, "# known\nleak:a b\n\nleak:{lambda()#1}\n"))
	letters := strings.Split("# known\r\nleak:a b\r\n\r\nleak:{lambda()#1}", "")
	utf16 := "\xff\xfe" + strings.Join(letters, "\x00") + "\x00"
	for _, text := range []string{
		"\ufeff# known\r\nleak:a b\r\n\r\nleak:{lambda()#1}", "#\rleak:a b\r\rleak:{lambda()#1}\r", utf16,
		"  # known\n\tleak : a b \u00a0\n   \n Leak:{lambda()#1} # why\n\n\n",
	} {
		if got := fmt.Sprint(parse(t, text)); got != want || !strings.Contains(got, "{a b s 2 ") {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
	for _, bad := range []string{"solver", "leak:", "leak: # nothing", "race:f", "leak:\x00"} {
		_, err := ParseSuppressions("s", strings.NewReader("leak:f\r\n\r\n"+bad))
		if err == nil || !strings.HasPrefix(err.Error(), "s, line 3:") {
			t.Errorf("%q gives %v", bad, err)
		}
	}
}

func TestPatterns(t *testing.T) {
	for pattern, want := range map[string]bool{
		"halo": true, "^exchange": true, "^halo": false, "halo$": true, "^exchange_halo$": true, "change$": false,
		"ex*lo": true, "^e*a*o$": true, "lo*ex": false, "*": true, "^ex*$": true, "a$": false, "Halo": false,
	} {
		if stacks.Pattern(pattern).Matches(stacks.Frame{Function: "exchange_halo"}) != want {
			t.Errorf("%q should give %v", pattern, want)
		}
	}
}

func TestPatternsOfLines(t *testing.T) {
	frame := stacks.Frame{
		Function: "step", File: "solver.py", FilePath: "/home/a/solver.py", Line: 12,
		Module: "python3.12", Language: stacks.LanguagePython,
	}
	for pattern, want := range map[stacks.Pattern]bool{
		"solver.py": true, "solver.py:12": true, "a/solver.py:12": true, "^solver.py:12$": true, "*.py:12": true,
		"solver.py:1": false, "solver.py:120": false, "olver.py:12": false, "step:12": false, "python3": false,
	} {
		if pattern.Matches(frame) != want {
			t.Errorf("%q should give %v", pattern, want)
		}
	}
}

func FuzzSuppressions(f *testing.F) {
	f.Add([]byte("\ufeffleak:^a*b$\r\n# c"), "ab")
	f.Add([]byte("\xfe\xff\x00l"), "")
	f.Fuzz(func(t *testing.T, text []byte, name string) {
		suppressions, _ := ParseSuppressions("s", bytes.NewReader(text))
		for _, s := range suppressions {
			isPlain := !strings.ContainsAny(s.Pattern, "^*$:")
			if s.Pattern == "" || isPlain && stacks.Pattern(s.Pattern).Matches(stacks.Frame{Function: name}) != strings.Contains(name, s.Pattern) {
				t.Errorf("%q on %q", s.Pattern, name)
			}
		}
	})
}
