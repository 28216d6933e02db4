// Package verdict says how grave a finding is. All stages of the analysis share it.
package verdict

// Verdict is how grave a finding is. The values are those of the JSON report.
type Verdict string

// The verdicts, gravest first.
const (
	Leak      Verdict = "leak"      // memory is piling up
	Hazard    Verdict = "hazard"    // wrong or failing use that does not pile up
	Undecided Verdict = "undecided" // the trace does not settle it
	Benign    Verdict = "benign"
)

// Gravity orders the verdicts. It is 0 for Benign, and for one that is not known.
func (v Verdict) Gravity() int {
	switch v {
	case Leak:
		return 3
	case Hazard:
		return 2
	case Undecided:
		return 1
	}
	return 0
}

// AtLeast reports whether v is as grave as other, or graver.
func (v Verdict) AtLeast(other Verdict) bool { return v.Gravity() >= other.Gravity() }
