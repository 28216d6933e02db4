package merge

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// warnings says each thing once, however many processes it is true of.
type warnings struct {
	order []*warning
	byKey map[warningKey]*warning
}

// warningKey has a command only if the text is said once for each program.
type warningKey struct{ text, command string }

type warning struct {
	text        string
	first, last *Process // nil if it is about none
	others      int      // processes after the first
	longest     time.Duration
}

func (ws *warnings) add(text string) *warning { return ws.find(warningKey{text: text}) }

// find adds the warning if it is new.
func (ws *warnings) find(key warningKey) *warning {
	if w := ws.byKey[key]; w != nil {
		return w
	}
	if ws.byKey == nil {
		ws.byKey = map[warningKey]*warning{}
	}
	w := &warning{text: key.text}
	ws.byKey[key] = w
	ws.order = append(ws.order, w)
	return w
}

// addFor must get all warnings of one process before those of the next.
func (ws *warnings) addFor(p *Process, text string) *warning {
	w := ws.add(text)
	w.addProcess(p)
	return w
}

// addForProgram is like addFor, but names each program that the text is true of.
func (ws *warnings) addForProgram(p *Process, text string) {
	ws.find(warningKey{text: text, command: p.Command}).addProcess(p)
}

func (w *warning) addProcess(p *Process) {
	if w.first == nil {
		w.first = p
	} else if p != w.last {
		w.others++
	}
	w.last = p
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
