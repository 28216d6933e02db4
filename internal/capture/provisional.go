package capture

import (
	"bytes"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// shareProgress hands out what is known so far, as a short trace.
func (s *session) shareProgress() (work func() func()) {
	if s.options.Progress == nil {
		return nil
	}
	var brief bytes.Buffer
	w := trace.NewWriter(&brief)
	s.ledger.Brief(w.Write)
	w.Write(&trace.Clock{Time: s.ledger.Now, Final: true})
	if w.Flush() != nil {
		return nil
	}
	return func() func() {
		s.options.Progress(&brief)
		return func() {}
	}
}
