package rules

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// adviceOnStore says how to bound the known cache or pool that a stack adds to. The stack must have one.
func adviceOnStore(
	stack *stacks.Stack, held trace.Amount, kind trace.Kind, p *sites.Process,
) (advice string, settings []Setting) {
	library := stack.StoreLibrary.Name
	version := stack.VersionOf(library)
	var choices []string
	for _, known := range stack.Store.Settings(version) {
		s := Setting{
			Name:         known.Name,
			Suggested:    fillIn(known.Value, boundFor(held, kind, p)),
			Current:      jobenv.Lookup(p.Environment, known.Name),
			Default:      known.Default,
			NeedsRestart: true,
		}
		if isAtMost(s.Current, s.Suggested) {
			continue
		}
		now := "now " + s.Current
		if s.Current == "" {
			now = "not set in the job; default: " + s.Default
		}
		settings = append(settings, s)
		choices = append(choices, fmt.Sprintf("%s=%s (%s)", s.Name, s.Suggested, now))
	}
	advice = stack.Store.Advice
	if len(settings) == 0 {
		return advice, nil
	}
	conjunction := " or "
	if stack.Store.NeedsAllSettings {
		conjunction = " and "
	}
	advice += fmt.Sprintf(" For %s, set %s. That needs a restart.",
		strings.TrimSpace(library+" "+version), strings.Join(choices, conjunction))
	if version == "" && stack.Store.DependsOnVersion() {
		advice += " Its version could not be read, and older ones have other names for this."
	}
	return advice, settings
}

// isAtMost reports whether the job has set a number already that is no higher than a suggested one.
func isAtMost(current, suggested string) bool {
	a, errA := strconv.ParseInt(current, 10, 64)
	b, errB := strconv.ParseInt(suggested, 10, 64)
	return errA == nil && errB == nil && a >= 0 && a <= b
}

// boundFor suggests a bound for a cache in which some objects have piled up. A cache that is smaller than what the
// job reuses would thrash, so it has room for twice all else that the process held, and for many of its largest.
func boundFor(piled trace.Amount, kind trace.Kind, p *sites.Process) trace.Amount {
	const (
		leastBytes, mostBytes = 64 << 20, 1 << 30
		leastCount, mostCount = 256, 512
		leastObjects          = 16
	)
	bound := trace.Amount{
		Bytes: min(max(piled.Bytes/4, leastBytes), mostBytes),
		Count: min(max(piled.Count/4, leastCount), mostCount),
	}
	if a := p.Account(kind); a != nil && !kind.IsHost() {
		reused := a.Peak.Minus(piled)
		bound.Bytes = max(bound.Bytes, 4*reused.Bytes, 2*leastObjects*(piled.Bytes/max(piled.Count, 1)))
		bound.Count = max(bound.Count, 4*reused.Count)
	}
	// Beyond the limit, a bound would never take effect.
	if limit, _ := p.Samples.Latest(trace.MetricMemlockLimit); kind == trace.KindMR && limit > 0 {
		bound.Bytes = max(min(bound.Bytes, limit/2), 1<<20)
	}
	return trace.Amount{Bytes: roundDown(bound.Bytes), Count: roundDown(bound.Count)}
}

// roundDown returns the largest power of two that is at most n.
func roundDown(n int64) int64 { return int64(1) << (bits.Len64(uint64(n)) - 1) }

// fillIn puts a bound into a setting's value.
func fillIn(value string, bound trace.Amount) string {
	return strings.NewReplacer(
		"{size}", strconv.FormatInt(bound.Bytes>>20, 10)+"M",
		"{bytes}", strconv.FormatInt(bound.Bytes, 10),
		"{count}", strconv.FormatInt(bound.Count, 10),
	).Replace(value)
}
