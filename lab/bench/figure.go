//go:build linux

package main

import "fmt"

// figure is one result. A figure with no target is for the record.
type figure struct {
	what, measured, baseline, target string
	isMet                            bool
	isTooNoisy                       bool // to say either
}

func (b *bench) print(f figure) {
	fmt.Printf("%s\n  measured  %s\n", f.what, f.measured)
	if f.baseline != "" {
		fmt.Printf("  baseline  %s\n", f.baseline)
	}
	switch {
	case f.target == "":
	case f.isTooNoisy:
		fmt.Printf("  target    %s: within the noise, so not shown either way\n", f.target)
	case f.isMet:
		fmt.Printf("  target    %s: met\n", f.target)
	default:
		fmt.Printf("  target    %s: MISSED\n", f.target)
		b.missed++
	}
}

func traceSizeFigure(bytes, events int64) figure {
	each := float64(bytes) / float64(events)
	return figure{
		what:     "The size of that trace",
		measured: fmt.Sprintf("%.1f bytes an event", each),
		target:   "12 bytes",
		isMet:    each <= 12,
	}
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.0f MiB", float64(bytes)/mib) }
