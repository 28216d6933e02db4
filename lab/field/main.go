// Field scores mrtrace on real programs, and on leaks that are planted in them. It traces each case of
// cases.go in three ways, and holds each report to the case's label. It needs root.
// docs/reference/accuracy.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// slotsPerCore is how many cases that mostly sleep share a core.
const slotsPerCore = 8

var (
	caseNames = flag.String("cases", "", "only the cases whose names match this `regexp`")
	wayNames  = flag.String("ways", "root,nobody,attach", "the `ways` to trace each case")
	quick     = flag.Bool("quick", false, "only the cases that CI runs, and exit with 1 unless all are right")
	mrtrace   = flag.String("mrtrace", "build/mrtrace", "the `binary` to score")
	keep      = flag.String("traces", "", "keep the traces and logs in this `folder`, as CASE.WAY.mrt and .log")
	rescore   = flag.Bool("rescore", false, "run nothing, and score what -traces has kept")
	keepBuilt = flag.String("built", "", "keep the built programs in this `folder`, which anyone must be able to read")
	slots     = flag.Int("parallel", slotsPerCore*runtime.NumCPU(), "how many cases run at once")
)

// inGuest is true in the copy of this program that a guest runs. That one neither builds nor scores.
var inGuest = os.Getenv("MRTRACE_GUEST") != ""

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := scoreSuite(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "field:", err)
		os.Exit(1)
	}
}

func scoreSuite(ctx context.Context) error {
	cases, ways, err := selection()
	if err != nil {
		return err
	}
	markers, err := readMarkers()
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "field-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	w, err := newWorkspace(scratch)
	if err != nil {
		return err
	}
	if !*rescore {
		err = w.traceAll(ctx, cases, ways)
	}
	if err != nil || inGuest {
		return err
	}

	var rows []row
	for _, c := range cases {
		rows = append(rows, w.score(c, ways, markers[c.marker]))
	}
	printRows(os.Stdout, rows, ways)
	printTotals(os.Stdout, rows, ways)
	if *quick && slices.ContainsFunc(rows, row.hasMistake) {
		return errors.New("not every quick case is right")
	}
	return nil
}

// selection returns the cases and the ways that the flags choose.
func selection() ([]fieldCase, []way, error) {
	if *rescore && *keep == "" {
		return nil, nil, errors.New("-rescore needs -traces")
	}
	pattern, err := regexp.Compile(*caseNames)
	if err != nil {
		return nil, nil, err
	}
	cases := slices.DeleteFunc(allCases(), func(c fieldCase) bool {
		return !pattern.MatchString(c.name) || *quick && !slices.Contains(quickCases, c.name)
	})
	if len(cases) == 0 {
		return nil, nil, fmt.Errorf("no case matches %q", *caseNames)
	}
	var ways []way
	for name := range strings.SplitSeq(*wayNames, ",") {
		if !slices.Contains(allWays, way(name)) {
			return nil, nil, fmt.Errorf("the ways are %v, and not %q", allWays, name)
		}
		ways = append(ways, way(name))
	}
	return cases, ways, nil
}

// folderOr makes the chosen folder, or else the fallback, and returns its absolute path.
func folderOr(chosen, fallback string) (string, error) {
	if chosen == "" {
		chosen = fallback
	}
	if err := os.MkdirAll(chosen, 0o755); err != nil {
		return "", err
	}
	return filepath.Abs(chosen)
}
