package report

import (
	"fmt"

	"github.com/mrtrace/mrtrace/analyzer"
)

// ruleHeadlines are for the rules whose words are the same for every kind.
var ruleHeadlines = map[string]string{
	analyzer.RuleFreedWhileRegistered: "memory is freed while it is registered",
	analyzer.RuleStaleRegistration:    "a registration outlives its memory, whose address is in use again",
	analyzer.RuleIPCOutlivesOwner:     "imported GPU memory outlives its owner's free",
	analyzer.RuleHiddenReference:      "a hidden reference keeps GPU memory that was freed",
	analyzer.RuleDuplicate:            "one range is registered again and again",
	analyzer.RuleFailedRelease:        "a release fails",
}

var unexplainedHeadlines = map[string]string{
	analyzer.UnexplainedFirstTouch:       "host memory grows by first touch, with no call to explain it",
	analyzer.UnexplainedCopyOnWrite:      "host memory grows by copy-on-write, with no call to explain it",
	analyzer.UnexplainedSharedMemory:     "shared memory grows, with no call to explain it",
	analyzer.UnexplainedKernelMemory:     "kernel memory grows, with no call to explain it",
	analyzer.UnexplainedGPUMemory:        "GPU memory grows, with no call to explain it",
	analyzer.UnexplainedPinned:           "pinned memory grows, with no call to explain it",
	analyzer.UnexplainedRegions:          "RDMA registrations grow, with no call to explain it",
	analyzer.UnexplainedQueuePairs:       "queue pairs pile up",
	analyzer.UnexplainedCompletionQueues: "completion queues pile up",
	analyzer.UnexplainedDomains:          "protection domains pile up",
}

// headline says in a few words what a finding is.
func headline(f *analyzer.Finding) string {
	k := kindNamed(f.Kind)
	switch {
	case f.Rule == analyzer.RuleFailedAcquire:
		return "acquiring " + k.Title + " fails"
	case ruleHeadlines[f.Rule] != "":
		return ruleHeadlines[f.Rule]
	case unexplainedHeadlines[f.Unexplained] != "":
		return unexplainedHeadlines[f.Unexplained]
	case f.Verdict == analyzer.Leak:
		return k.Title + " " + k.grows() + " without bound"
	default:
		return k.Title + " may be growing"
	}
}

// headlineWithSite is for where the finding's stack is not shown.
func headlineWithSite(f *analyzer.Finding) string { return headline(f) + siteClause(f) }

// siteClause is " in exchange (halo.c:15)", or empty if the finding has no site.
func siteClause(f *analyzer.Finding) string {
	site, hasSite := siteName(f.Stack, f.SiteFrame)
	switch {
	case !hasSite:
		return ""
	case f.Unconfirmed:
		return ", perhaps in " + site
	default:
		return " in " + site
	}
}

func siteName(stack []analyzer.Frame, site int) (name string, hasSite bool) {
	if site < 0 || site >= len(stack) {
		return "", false
	}
	return fmt.Sprintf("%s (%s)", frameName(stack[site]), framePlace(stack[site])), true
}
