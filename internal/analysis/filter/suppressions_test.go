package filter

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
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
		if (&Suppression{Pattern: pattern}).matches("exchange_halo") != want {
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
			isPlain := !strings.ContainsAny(s.Pattern, "^*$")
			if s.Pattern == "" || isPlain && s.matches(name) != strings.Contains(name, s.Pattern) {
				t.Errorf("%q on %q", s.Pattern, name)
			}
		}
	})
}
