package ebpf

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Mapped memory costs nothing until it is touched. So for each site that
// changes, a few of its pages are looked up in the process's page map.
const (
	pagesPerSite   = 64
	sitesPerSurvey = 16
	smallestSite   = 32 << 10
)

// survey is the pages of one site that are to be looked up.
type survey struct {
	trace.SiteResidency
	addresses []uint64
	passed    int64 // bytes of the site, on the way through its mappings
	next      int64
}

func (v *survey) chooseNext() {
	stride := max(v.Mapped/pagesPerSite, 1)
	// At random within each stride, or blocks of one size would all be hit at the same offset.
	v.next = int64(len(v.addresses))*stride + rand.Int64N(stride)
}

func (s *Session) surveyResidency() record.Work {
	type plan struct {
		p       *process
		task    proc.Task
		surveys []*survey
	}
	var plans []plan
	for _, p := range s.processes {
		if surveys := p.planSurveys(s.Ledger.Processes[p.id]); len(surveys) > 0 {
			plans = append(plans, plan{p, p.anchor, surveys})
		}
	}
	now := s.now()
	return func() func(time.Duration) {
		results := make([][]trace.SiteResidency, len(plans))
		for i, plan := range plans {
			results[i] = lookUp(plan.task, plan.surveys)
		}
		return func(time.Duration) {
			for i, plan := range plans {
				if len(results[i]) > 0 && s.processes[plan.p.pid] == plan.p {
					s.Write(&trace.Residency{Time: now, Process: plan.p.id, Sites: results[i]})
				}
			}
		}
	}
}

func (p *process) planSurveys(held *ledger.Process) (surveys []*survey) {
	account := held.Accounts[trace.KindHost]
	if account == nil {
		return nil
	}
	resident := held.Samples[trace.MetricAnonymous].Last().Bytes + held.Samples[trace.MetricShared].Last().Bytes
	touchedMore := resident != p.surveyedAt
	p.surveyedAt = resident
	sites := slices.DeleteFunc(slices.Clone(account.Sites()), func(site *ledger.Site) bool {
		last := ledger.History(site.Resident).Last()
		return site.Live.Bytes < smallestSite || site.Live.Bytes == last.Count && (!touchedMore || last.Bytes == last.Count)
	})
	if len(sites) == 0 {
		return nil
	}
	// Those that have changed most come first, so that none waits for ever.
	change := func(site *ledger.Site) int64 {
		last := ledger.History(site.Resident).Last()
		return max(site.Live.Bytes-last.Count, last.Count-site.Live.Bytes)
	}
	slices.SortFunc(sites, func(a, b *ledger.Site) int {
		return cmp.Or(cmp.Compare(change(b), change(a)), cmp.Compare(b.Live.Bytes, a.Live.Bytes))
	})
	bySite := map[*ledger.Site]*survey{}
	for _, site := range sites[:min(len(sites), sitesPerSurvey)] {
		v := &survey{SiteResidency: trace.SiteResidency{Stack: site.Stack, Flags: site.Flags, Mapped: site.Live.Bytes}}
		v.chooseNext()
		surveys, bySite[site] = append(surveys, v), v
	}
	for m := range held.Mappings() {
		if v := bySite[m.Site]; v != nil {
			for size := int64(m.End - m.Start); v.next < v.passed+size; v.chooseNext() {
				v.addresses = append(v.addresses, m.Start+uint64(v.next-v.passed))
			}
			v.passed += int64(m.End - m.Start)
		}
	}
	return surveys
}

func lookUp(task proc.Task, surveys []*survey) (results []trace.SiteResidency) {
	pages, err := task.Pages()
	if err != nil {
		return nil
	}
	defer pages.Close()
	for _, v := range surveys {
		var hits int64
		for _, address := range v.addresses {
			if resident, err := pages.IsResident(address, v.Flags&trace.FlagShared != 0); err != nil {
				return nil
			} else if resident {
				hits++
			}
		}
		if v.Resident = v.Mapped; hits < int64(len(v.addresses)) {
			v.Resident = v.Mapped / int64(len(v.addresses)) * hits
		}
		results = append(results, v.SiteResidency)
	}
	return results
}
