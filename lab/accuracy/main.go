// Accuracy scores the analyzer on generated jobs, and prints a table by rule.
// It exits with 1 if the targets are missed.
package main

import (
	"flag"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/mrtrace/mrtrace/test/corpus"
)

// table keeps its rows in the order of their first use.
type table struct {
	names []string
	rows  map[string]*corpus.Tally
}

func newTable() *table { return &table{rows: map[string]*corpus.Tally{}} }

func (t *table) add(name string, r corpus.Result) {
	if t.rows[name] == nil {
		t.names = append(t.names, name)
		t.rows[name] = &corpus.Tally{}
	}
	t.rows[name].Add(r)
}

func share(part, whole int) string {
	if whole == 0 {
		return "-"
	}
	return fmt.Sprintf("%d (%.1f%%)", part, 100*float64(part)/float64(whole))
}

func (t *table) print(title string) {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintf(w, "\n%s\tfaults\tfound\ttwins\tfalse alarms\tundecided twins\n", title)
	for _, name := range t.names {
		r := t.rows[name]
		_, _ = fmt.Fprintf(w, "%s\t%d\t%s\t%d\t%s\t%s\n",
			name, r.Faults, share(r.Found, r.Faults),
			r.Twins, share(r.Alarms, r.Twins), share(r.UndecidedTwins, r.Twins))
	}
	_ = w.Flush()
}

func main() {
	seed := flag.Uint64("seed", corpus.ScoringSeed, fmt.Sprintf("tune only with %d", corpus.TuningSeed))
	cases := flag.Int("cases", 10000, "half of them are faulty")
	verbose := flag.Bool("v", false, "describe each decidable case that went wrong or stayed undecided")
	flag.Parse()

	const total = "all"
	decidable := newTable()
	setAside := newTable()
	whole := newTable()
	results := corpus.Score(*seed, *cases)
	for _, r := range results {
		whole.add(total, r)
		if r.Undecidable != "" {
			setAside.add(r.Undecidable, r)
			continue
		}
		decidable.add(r.Family, r)
		if *verbose && (!r.IsRight || !r.IsFaulty && r.IsUndecided) {
			fmt.Printf("%d, %s, faulty=%v: %s\n\t%s\n", r.Number, r.Family, r.IsFaulty, r.Story, r.Evidence)
		}
	}
	for _, r := range results { // in a pass of its own, so that its row comes last
		if r.Undecidable == "" {
			decidable.add(total, r)
		}
	}
	whole.print("nothing set aside")
	decidable.print("rule")
	setAside.print("no observer could decide")
	if all := decidable.rows[total]; all == nil || !all.MeetsTargets() {
		fmt.Printf("\nThe targets are missed: %s.\n", corpus.Targets)
		os.Exit(1)
	}
}
