package damage

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
)

// damageChecker knows what each sound start of a file has to give.
type damageChecker struct {
	t       *testing.T
	ends    []int           // of the file's blocks
	answers []string        // of its first block, its first two, and so on
	viewed  map[string]bool // the reports whose views have been checked
}

func newDamageChecker(t *testing.T, file []byte) *damageChecker {
	c := &damageChecker{t: t, ends: blockEnds(file), viewed: map[string]bool{}}
	for _, end := range c.ends {
		r, err := analyze(file[:end], analyzer.Options{})
		if err != nil {
			t.Fatal(err)
		}
		c.answers = append(c.answers, answer(r))
	}
	return c
}

// check takes a copy of the file that is sound up to a byte.
func (c *damageChecker) check(what string, damaged []byte, at int) {
	what = fmt.Sprintf("%s at byte %d", what, at)
	soundBlocks, _ := slices.BinarySearch(c.ends, at+1)
	r, err := analyze(damaged, analyzer.Options{})
	if soundBlocks == 0 {
		if !namesTheFile(err) {
			c.t.Fatalf("%s gives the error %v", what, err)
		}
		return
	}
	if err != nil {
		c.t.Fatalf("%s: %v", what, err)
	}
	i := slices.IndexFunc(r.Warnings, isAboutTheFile)
	if i < 0 || r.Verdict == analyzer.Benign || answer(r) != c.answers[soundBlocks-1] {
		c.t.Fatalf("%s does not give %d blocks and a warning: %+v", what, soundBlocks, r)
	}

	// The views are made of the report alone, so equal reports need one look.
	warning := r.Warnings[i]
	key := fmt.Sprint(soundBlocks, strings.Map(withoutDigits, warning))
	if c.viewed[key] {
		return
	}
	c.viewed[key] = true
	for name, view := range views(c.t, r) {
		if !strings.Contains(view, warning[:len(traceName+" is damaged")]) {
			c.t.Fatalf("%s: the %s lacks the warning:\n%s", what, name, view)
		}
	}
}

func TestDamageAtAnyByteGivesTheBlocksBeforeItAndAWarning(t *testing.T) {
	file := fileOf(richRecords(t, true))
	ends := blockEnds(file)
	check := newDamageChecker(t, file).check
	stride := 1
	switch {
	case testing.Short():
		stride = 199
	case hasRaceDetector(): // which is ten times slower, and no byte matters to it
		stride = 31
	}
	for at := 0; at < len(file); at += stride {
		check("a cut", file[:at], at)
		changed := slices.Clone(file)
		changed[at] ^= 1 << (at % 8)
		check("a change", changed, at)
	}
	for i, end := range ends[:len(ends)-1] {
		block := file[end:ends[i+1]]
		check("a missing block", slices.Concat(file[:end], file[ends[i+1]:]), end)
		check("a repeated block", slices.Concat(file[:ends[i+1]], block, file[ends[i+1]:]), ends[i+1])
		check("a hole", slices.Concat(file[:end], make([]byte, len(block)), file[ends[i+1]:]), end)
	}
	for _, more := range [][]byte{{'\n'}, make([]byte, page), file} {
		check("more after the final clock", slices.Concat(file, more), len(file))
	}
}

func withoutDigits(r rune) rune {
	if '0' <= r && r <= '9' {
		return -1
	}
	return r
}

// Names come last, so they can be what is missing.
func TestACutAfterTheChosenStretchIsNamedToo(t *testing.T) {
	file := fileOf(richRecords(t, false))
	ends := blockEnds(file)
	r, err := analyze(file[:ends[len(ends)-2]], analyzer.Options{To: 4 * time.Second})
	if err != nil || !slices.ContainsFunc(r.Warnings, isAboutTheFile) {
		t.Errorf("%v, %+v", err, r)
	}
}

// Otherwise the other tests would pass on a trace that reaches little.
func TestTheRichTraceHasEveryRule(t *testing.T) {
	for _, checkpoint := range []bool{false, true} {
		r, err := analyze(fileOf(richRecords(t, checkpoint)), analyzer.Options{})
		if err != nil || slices.ContainsFunc(r.Warnings, isAboutTheFile) {
			t.Fatal(err, r)
		}
		for _, rule := range []string{
			"growth", "freed-while-registered", "stale-registration", "ipc-outlives-owner", "hidden-reference",
			"duplicate", "failed-acquire", "failed-release",
		} {
			if !slices.ContainsFunc(r.Findings, func(f analyzer.Finding) bool { return f.Rule == rule }) {
				t.Errorf("with checkpoint=%v, there is no finding of %s", checkpoint, rule)
			}
		}
	}
}
