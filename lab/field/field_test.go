package main

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

func TestTheTableAndTheFixturesAgree(t *testing.T) {
	markers, err := readMarkers()
	if err != nil {
		t.Fatal(err)
	}
	var names, used []string
	for _, c := range allCases() {
		if slices.Contains(names, c.name) {
			t.Errorf("two cases are named %s", c.name)
		}
		names = append(names, c.name)
		used = append(used, c.marker)
		if c.marker != "" && len(markers[c.marker]) == 0 {
			t.Errorf("%s: no line is marked %s", c.name, c.marker)
		}
		if _, err := regexp.Compile(c.advice); err != nil {
			t.Errorf("%s: %v", c.name, err)
		}
		isLabelled := c.marker != "" || c.advice != "" || c.want == healthy || c.want == unwatched
		if !isLabelled {
			t.Errorf("%s can never be right", c.name)
		}
		if c.hasTwin && c.twin().command == c.command {
			t.Errorf("%s is its own twin", c.name)
		}
	}
	for name := range markers {
		if !slices.Contains(used, name) {
			t.Errorf("no case has the marker %s", name)
		}
	}
	for _, name := range quickCases {
		if !slices.Contains(names, name) {
			t.Errorf("the quick case %s is not in the table", name)
		}
	}
}

// finding returns a leak whose stack is malloc under that function, at that line of job.c.
func finding(function string, line int) analyzer.Finding {
	stack := []analyzer.Frame{{Function: "malloc"}, {Function: function, File: "job.c", Line: line}}
	return analyzer.Finding{Verdict: analyzer.Leak, Stack: stack, OwnFrame: 1, SiteFrame: 1, Bytes: 100}
}

func markerAt(t *testing.T, pattern string, line int) marker {
	function, err := wholeName(pattern)
	if err != nil {
		t.Fatal(err)
	}
	return marker{file: "job.c", line: line, function: function}
}

func reportOf(findings ...analyzer.Finding) *analyzer.Report {
	report := &analyzer.Report{Verdict: analyzer.Benign, Findings: findings}
	for _, f := range findings {
		if f.Verdict.AtLeast(report.Verdict) {
			report.Verdict = f.Verdict
		}
	}
	return report
}

func TestGrades(t *testing.T) {
	one := []marker{markerAt(t, "solve", 10)}
	two := []marker{one[0], markerAt(t, "pack", 20)}
	guilty := finding("Model::solve", 10)
	innocent := finding("solve_step", 30)
	hedged := innocent
	hedged.Unconfirmed = true
	unsure := guilty
	unsure.Verdict = analyzer.Undecided
	sockets := analyzer.Finding{Verdict: analyzer.Leak, Evidence: "300 sockets are open"}
	maybeSockets := analyzer.Finding{Verdict: analyzer.Undecided, Evidence: sockets.Evidence}

	for name, test := range map[string]struct {
		label   fieldCase
		markers []marker
		report  *analyzer.Report
		want    grade
		ownLine bool
	}{
		"the line":                      {markers: one, report: reportOf(guilty), want: right, ownLine: true},
		"another line of the function":  {markers: one, report: reportOf(finding("solve", 11)), want: right},
		"a name that only starts alike": {markers: one, report: reportOf(innocent), want: wrongLine},
		"a wrong line beside the right": {markers: one, report: reportOf(guilty, innocent), want: wrongLine},
		"a suspect beside the right":    {markers: one, report: reportOf(guilty, hedged), want: right, ownLine: true},
		"only a suspect":                {markers: one, report: reportOf(hedged), want: suspect},
		"the line, but undecided":       {markers: one, report: reportOf(unsure), want: undecided},
		"a leak with no stack":          {markers: one, report: reportOf(sockets), want: vague},
		"nothing":                       {markers: one, report: reportOf(), want: missed},
		"one of two leaks":              {markers: two, report: reportOf(guilty), want: missed},
		"both leaks":                    {markers: two, report: reportOf(guilty, finding("pack", 20)), want: right, ownLine: true},
		"what piles up":                 {label: fieldCase{advice: "socket"}, report: reportOf(sockets), want: right},
		"something else piles up":       {label: fieldCase{advice: "pipe"}, report: reportOf(sockets), want: vague},
		"what may pile up":              {label: fieldCase{advice: "socket"}, report: reportOf(maybeSockets), want: undecided},
		"a doubt with its reason":       {label: fieldCase{want: doubt, advice: "socket"}, report: reportOf(maybeSockets), want: right},
		"no doubt":                      {label: fieldCase{want: doubt, advice: "socket"}, report: reportOf(), want: missed},
		"healthy":                       {label: fieldCase{want: healthy}, report: reportOf(), want: right},
		"healthy, and undecided":        {label: fieldCase{want: healthy}, report: reportOf(unsure), want: undecided},
		"healthy, with a suspect":       {label: fieldCase{want: healthy}, report: reportOf(hedged), want: falseAlarm},
	} {
		got := gradeReport(test.label, test.markers, test.report)
		if got.grade != test.want || got.namesOwnLine != test.ownLine {
			t.Errorf("%s: got %+v, want %s and own line %v", name, got, test.want, test.ownLine)
		}
	}
}

func TestOnlyLargeLeaksAreHeldToTheirSize(t *testing.T) {
	const mib = 1 << 20
	for _, test := range []struct {
		found, lost int64
		isMistake   bool
	}{{10 * mib, 8 * mib, false}, {11 * mib, 8 * mib, true}, {5 * mib, 8 * mib, true}, {9 * mib, 3 * mib, false}} {
		r := row{results: []result{{grade: right, foundBytes: test.found, lostBytes: test.lost}}}
		if r.hasMistake() != test.isMistake {
			t.Errorf("%+v: got the opposite", test)
		}
	}
}

func TestLostBytesAreEachProcessesLatest(t *testing.T) {
	if got := lostBytes("lost 7 100\nbanner\nlost 8 5\nlost 7 300\n"); got != 305 {
		t.Errorf("got %d", got)
	}
}

func TestAProgramThatIsMissingStaysInTheScore(t *testing.T) {
	testenv.Need(t, "make")
	mrtrace, err := exec.LookPath("true")
	if err != nil {
		t.Fatal(err)
	}
	w := &workspace{built: t.TempDir(), traces: t.TempDir(), mrtrace: mrtrace}
	ways := []way{asRoot}
	var rows []row
	for _, c := range []fieldCase{
		{name: "unbuilt", command: "./no-such-program"},
		{name: "uninstalled", command: "/no/such/program", want: healthy},
		{name: "no-allocator", command: mrtrace, environment: "LD_PRELOAD=/no/such/library.so"},
	} {
		err := w.prepare(c)
		if err == nil {
			t.Fatalf("%s was prepared", c.name)
		}
		w.failAll(c, ways, err.Error())
		rows = append(rows, w.score(c, ways, nil))
	}
	var out strings.Builder
	printRows(&out, rows, ways)
	printTotals(&out, rows, ways)
	text := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{"faults: failed to run 2 of 2", "healthy: failed to run 1 of 1", "/no/such/program is not installed"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, out.String())
		}
	}
}
