package growth

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// fates is what became of all the objects of some sites.
type fates struct {
	released, kept   int64
	lifetime, oldest time.Duration
	hasStrays        bool // some were released later than the lifetime
	wereTornDown     bool // by calls of their own
}

// fatesOf needs some objects to have been kept.
func fatesOf(c *census, lifetime time.Duration) fates {
	f := fates{
		released:     sumOf(c.released).Count,
		kept:         sumOf(c.kept).Count,
		lifetime:     lifetime,
		oldest:       c.workEnd - c.kept[0].BornFrom,
		hasStrays:    len(c.released) > 0 && c.released[0].Longest > lifetime,
		wereTornDown: true,
	}
	for _, blocks := range c.kept {
		if c.isBrief(blocks.Cohort) && blocks.Longest <= lifetime { // the teardown's own temporaries
			f.kept -= blocks.Amount.Count
			f.released += blocks.Amount.Count
		}
	}
	for _, site := range c.group {
		f.wereTornDown = f.wereTornDown && site.Live.Count == 0 && site.Implicit.Count == 0
	}
	return f
}

func (f *fates) join(other fates) {
	f.released += other.released
	f.kept += other.kept
	f.lifetime = max(f.lifetime, other.lifetime)
	f.oldest = max(f.oldest, other.oldest)
	f.hasStrays = f.hasStrays || other.hasStrays
	f.wereTornDown = f.wereTornDown && other.wereTornDown
}

// evidence says what was seen, in terms that a user can check.
func (p *pile) evidence(kind trace.Kind) string {
	if p.story != "" {
		return p.story
	}
	f := p.fates
	made := units.Count(f.released+f.kept, kind.Noun())
	if p.size.Variance > 0 {
		made = "about " + made
	}
	isTroubled := p.Sites[0].Condition != trace.Sound
	if p.Sites[0].Stack.ID != 0 {
		made += " made here"
	}
	age := units.Duration(f.oldest)
	text := fmt.Sprintf("Of %s, none was released in the course of the work. They are up to %s old", made, age)
	if isTroubled { // an object that has left one such state may be in another
		text = fmt.Sprintf("%s stayed in that state. They are up to %s old", units.Count(f.kept, kind.Noun()), age)
	} else if f.released > 0 {
		text = fmt.Sprintf("Of %s, %s released%s. The other %s are up to %s old",
			made, were(f.released), f.howSoon(), units.Number(f.kept), age)
	}
	text += fmt.Sprintf(", and more kept coming for %s.", units.Duration(p.trend.Span()))
	if f.wereTornDown {
		text += " Those were released only at the end, so counts at exit would balance."
	}
	if f.released == 0 && p.isLeak() && !isTroubled {
		text += " A cache that is still filling would look the same."
	}
	if p.remark != "" {
		text += " " + p.remark
	}
	return text
}

func (f *fates) howSoon() string {
	within := " within " + units.Duration(max(f.lifetime, time.Millisecond))
	switch {
	case f.lifetime == 0 && f.hasStrays:
		return ""
	case f.hasStrays:
		return ", nearly all" + within
	}
	return within
}

func were(count int64) string {
	if count == 1 {
		return "1 was"
	}
	return units.Number(count) + " were"
}
