package record

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	pagesPerSite   = 64
	sitesPerSurvey = 16
	smallestSite   = 32 << 10
)

// surveyor estimates how much of each site's mappings is resident, as mapped memory costs nothing until
// it is touched. For each site that changes, it looks up a few pages in the process's page map.
type surveyor struct {
	recorder  *Recorder
	processes *Processes
}

// survey is the pages of one process that are to be looked up.
type survey struct {
	process *Process
	thread  proc.Task
	sites   []*sitePages
	results []trace.SiteResidency
}

// sitePages is the pages that stand for one site.
type sitePages struct {
	site      trace.SiteResidency
	addresses []uint64
	passed    int64 // bytes of the site, on the way through its mappings
	next      int64 // the offset in the site of the next page to pick
}

func residencyTask(recorder *Recorder, processes *Processes) *Task {
	s := &surveyor{recorder: recorder, processes: processes}
	return &Task{Interval: 2 * SampleInterval, RestFactor: 50, Prepare: s.prepare}
}

func (s *surveyor) prepare() Work {
	var surveys []*survey
	for p := range s.processes.All() {
		held := s.recorder.Ledger.Processes[p.ID]
		if sites := sitesToSurvey(p, held); len(sites) > 0 {
			surveys = append(surveys, &survey{process: p, thread: p.Thread, sites: pickPages(held, sites)})
		}
	}
	if len(surveys) == 0 {
		return nil
	}
	began := s.recorder.Now()
	return func() Apply {
		for _, v := range surveys {
			v.results = lookUpPages(v.thread, v.sites)
		}
		return func() {
			for _, v := range surveys {
				if len(v.results) > 0 && s.processes.Has(v.process) {
					s.recorder.Write(&trace.Residency{Time: began, Process: v.process.ID, Sites: v.results})
				}
			}
		}
	}
}

// lastSurvey returns a site's mapped and resident bytes as they were last found.
func lastSurvey(site *ledger.Site) (mapped, resident int64) {
	last := ledger.History(site.Resident).Last()
	return last.Count, last.Bytes
}

// sitesToSurvey returns the sites whose residency may have changed, and notes the process's resident size.
func sitesToSurvey(p *Process, held *ledger.Process) (sites []*ledger.Site) {
	account := held.Accounts[trace.KindHost]
	if account == nil {
		return nil
	}
	total := held.Samples[trace.MetricAnonymous].Last().Bytes + held.Samples[trace.MetricShared].Last().Bytes
	hasTouchedPages := total != p.resident
	p.resident = total
	for _, site := range account.Sites() {
		if site.Live.Bytes < smallestSite {
			continue
		}
		mapped, resident := lastSurvey(site)
		mayHaveBeenTouched := hasTouchedPages && resident != mapped
		if site.Live.Bytes != mapped || mayHaveBeenTouched {
			sites = append(sites, site)
		}
	}
	// Those that have changed most come first, so that none waits for ever.
	change := func(site *ledger.Site) int64 {
		mapped, _ := lastSurvey(site)
		return max(site.Live.Bytes-mapped, mapped-site.Live.Bytes)
	}
	slices.SortFunc(sites, func(a, b *ledger.Site) int {
		return cmp.Or(cmp.Compare(change(b), change(a)), cmp.Compare(b.Live.Bytes, a.Live.Bytes))
	})
	return sites[:min(len(sites), sitesPerSurvey)]
}

// pickPages spreads each site's picks evenly over its mappings.
func pickPages(held *ledger.Process, sites []*ledger.Site) (picks []*sitePages) {
	bySite := map[*ledger.Site]*sitePages{}
	for _, site := range sites {
		pages := newSitePages(trace.SiteResidency{Stack: site.Stack, Flags: site.Flags, Mapped: site.Live.Bytes})
		picks = append(picks, pages)
		bySite[site] = pages
	}
	for m := range held.Mappings() {
		if pages := bySite[m.Site]; pages != nil {
			pages.pickFrom(m.Start, int64(m.End-m.Start))
		}
	}
	return picks
}

func newSitePages(site trace.SiteResidency) *sitePages {
	pages := &sitePages{site: site}
	pages.chooseNext()
	return pages
}

// pickFrom takes the site's next mapping.
func (s *sitePages) pickFrom(start uint64, size int64) {
	for s.next < s.passed+size {
		s.addresses = append(s.addresses, start+uint64(s.next-s.passed))
		s.chooseNext()
	}
	s.passed += size
}

func (s *sitePages) chooseNext() {
	stride := max(s.site.Mapped/pagesPerSite, 1)
	// At random within each stride, or blocks of one size would all be hit at the same offset.
	s.next = int64(len(s.addresses))*stride + rand.Int64N(stride)
}

// lookUpPages returns nil if the process can't be read.
func lookUpPages(thread proc.Task, sites []*sitePages) (results []trace.SiteResidency) {
	pageMap, err := thread.Pages()
	if err != nil {
		return nil
	}
	defer pageMap.Close()
	for _, pages := range sites {
		result := pages.site
		var hits int64
		for _, address := range pages.addresses {
			isResident, err := pageMap.IsResident(address, result.Flags&trace.FlagShared != 0)
			if err != nil {
				return nil
			}
			if isResident {
				hits++
			}
		}
		result.Resident = result.Mapped
		if picked := int64(len(pages.addresses)); hits < picked {
			result.Resident = result.Mapped / picked * hits
		}
		results = append(results, result)
	}
	return results
}
