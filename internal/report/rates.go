package report

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/units"
)

// rateWindow is how far back a rate looks.
const rateWindow = 5 * time.Second

// rateMeter turns the levels in a series of views into rates. A key says whose level it is.
type rateMeter[Key comparable] struct {
	views []levelsAt[Key] // oldest first; the last is the current one
}

type levelsAt[Key comparable] struct {
	time   time.Duration
	levels map[Key]int64
}

// startView forgets what is outside the window, but keeps one earlier view however old it is.
func (m *rateMeter[Key]) startView(now time.Duration) {
	for len(m.views) > 1 && now-m.views[0].time > rateWindow {
		m.views = m.views[1:]
	}
	m.views = append(m.views, levelsAt[Key]{time: now, levels: map[Key]int64{}})
}

// measure notes a level in the current view. It returns the change in a second since the oldest view
// that has the key, or 0 if none has.
func (m *rateMeter[Key]) measure(key Key, level int64) int64 {
	now := m.views[len(m.views)-1]
	now.levels[key] = level
	for _, then := range m.views {
		if before, isKnown := then.levels[key]; isKnown && then.time < now.time {
			return int64(float64(level-before) / (now.time - then.time).Seconds())
		}
	}
	return 0
}

func signedRate(bytesPerSecond int64) string {
	switch {
	case bytesPerSecond > 0:
		return "+" + units.Bytes(bytesPerSecond) + "/s"
	case bytesPerSecond < 0:
		return units.Bytes(bytesPerSecond) + "/s"
	default:
		return "-"
	}
}
