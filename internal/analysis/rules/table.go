package rules

import (
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Rule is one row of the table of rules.
type Rule struct {
	// Name is the rule's name in reports. It never changes once released.
	Name string
	// Headline says what is wrong, and "{kind}" in it stands for the title of a kind. It
	// is empty if the words depend on the verdict, or if the rule never finds anything wrong.
	Headline string

	appliesTo func(trace.Kind) bool
	// check returns what has been found in an account so far, with its own observations
	// added. It can also replace or drop those of the rules before it.
	check func(in input, found []Observation) []Observation
}

// input is what a rule may look at. It hands its helpers only the parts that they need.
type input struct {
	account *sites.Account
	process *sites.Process
	node    *sites.Node
	// growth is the judge of the account.
	growth *growth.Judge
}

// table has the rules in the order in which they run. A new rule is a row here, a
// file with its name and its check, and a constant for that name in package analyzer.
var table = []Rule{
	{
		Name:      Growth,
		appliesTo: everyKind,
		check:     checkGrowth,
	},
	{
		Name:      FreedWhileRegistered,
		Headline:  "memory is freed while it is registered",
		appliesTo: kindsWith(trace.Registers),
		check:     checkFreedMemory,
	},
	{
		// This is the sequel of the rule before, whose check finds it.
		Name:     StaleRegistration,
		Headline: "a registration outlives its memory, whose address is in use again",
	},
	{
		Name:      IPCOutlivesOwner,
		Headline:  "imported GPU memory outlives its owner's free",
		appliesTo: kindsWith(trace.SharedByHandle),
		check:     checkImports,
	},
	{
		Name:      HiddenReference,
		Headline:  "a hidden reference keeps GPU memory that was freed",
		appliesTo: kindsWith(trace.MappedSeparately | trace.HeldByDescriptors),
		check:     checkHiddenReferences,
	},
	{
		Name:      Duplicate,
		Headline:  "one range is registered again and again",
		appliesTo: everyKind,
		check:     checkDuplicates,
	},
	{
		Name:      Unreleased,
		appliesTo: allButHost, // which no program frees before it ends
		check:     checkUnreleased,
	},
	{
		Name:      FailedAcquire,
		Headline:  "acquiring {kind} fails",
		appliesTo: everyKind,
		check:     checkFailedAcquires,
	},
	{
		Name:      FailedRelease,
		Headline:  "a release fails",
		appliesTo: everyKind,
		check:     checkFailedReleases,
	},
}

func everyKind(trace.Kind) bool { return true }

func allButHost(kind trace.Kind) bool { return !kind.IsHost() }

func kindsWith(traits trace.Traits) func(trace.Kind) bool {
	return func(kind trace.Kind) bool { return kind.Has(traits) }
}

// All returns the rows of the table of rules.
func All() []Rule { return slices.Clone(table) }

// Headline says in a few words what a finding is about, from its rule, what is unexplained in it
// and the title of its kind. It returns "" for the plain growth of a site, and for names that it does not know.
func Headline(rule, unexplained, kindTitle string) string {
	for _, row := range table {
		if row.Name == rule && row.Headline != "" {
			return strings.ReplaceAll(row.Headline, "{kind}", kindTitle)
		}
	}
	if row := unexplainedNamed(unexplained); row != nil {
		return row.Headline
	}
	return ""
}
