package merge

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// warnings says each thing once, however many processes it is true of.
type warnings struct {
	order  []*warning
	byText map[string]*warning
}

type warning struct {
	text        string
	first, last *Process // nil if it is about none
	others      int      // processes after the first
	longest     time.Duration
}

func (ws *warnings) add(text string) *warning {
	if w := ws.byText[text]; w != nil {
		return w
	}
	if ws.byText == nil {
		ws.byText = map[string]*warning{}
	}
	w := &warning{text: text}
	ws.byText[text] = w
	ws.order = append(ws.order, w)
	return w
}

// addFor must get all warnings of one process before those of the next.
func (ws *warnings) addFor(p *Process, text string) *warning {
	w := ws.add(text)
	if w.first == nil {
		w.first = p
	} else if p != w.last {
		w.others++
	}
	w.last = p
	return w
}

func (ws *warnings) addGap(p *Process, gap trace.Gap) {
	w := ws.addFor(p, gap.Reason)
	w.longest = max(w.longest, gap.Duration)
}

// texts returns the warnings in the order of their first use.
func (ws *warnings) texts() (texts []string) {
	for _, w := range ws.order {
		texts = append(texts, w.String())
	}
	return texts
}

func (w *warning) String() string {
	text := w.text
	if w.first != nil {
		who := fmt.Sprintf("%s (pid %d)", w.first.Command, w.first.PID)
		if w.others > 0 {
			who += " and " + units.Count(w.others, "other process")
		}
		text = who + ": " + text
	}
	if w.longest > 0 {
		text += ", for up to " + units.Duration(w.longest)
	}
	return text
}
