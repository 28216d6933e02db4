package analyzer

import (
	"cmp"
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/trace"
)

var leakAdvice = map[trace.Kind]string{
	trace.KindMR:          "Deregister each region when its transfer is done, on error paths too, or register the buffers once and reuse them.",
	trace.KindCUDAPinned:  "Free or unregister each host buffer when its copies are done, or allocate staging buffers once and reuse them.",
	trace.KindCUDADevice:  "Free each buffer when it is done with, on error paths too, or allocate the buffers once and reuse them.",
	trace.KindCUDAManaged: "Free each buffer when it is done with, on error paths too, or allocate the buffers once and reuse them.",
	trace.KindCUDAVMM:     "The memory goes only when every mapping is unmapped and every handle released. Do both for each allocation.",
	trace.KindCUDAIPC:     "Close each handle as often as it was opened, or have the owner reuse its buffers.",
	trace.KindDMABuf:      "Close each descriptor once it has been registered.",
	trace.KindGDR:         "Call gdr_unpin_buffer for each pin, as each takes BAR1 space.",
	trace.KindHost:        "Free what this function allocates when it is done with, or give it back to its pool, on error paths too.",
	trace.KindHeap:        "Free what this line allocates when it is done with, or give it back to its pool, on error paths too.",
}

// isCached reports whether the objects are in a library's cache that lets go lazily.
func (h *holding) isCached(o *observation) bool {
	store := h.trace.stackInfo(h.Kind, h.stackOf(o)).store
	return store != nil && store.Lazy
}

// adviseOnStore gives the advice and the settings of the known cache or pool that holds the objects, if one does.
func (h *holding) adviseOnStore(o *observation) {
	info := h.trace.stackInfo(h.Kind, h.stackOf(o))
	if info.store == nil {
		return
	}
	o.advice, o.settings = info.store.Advice, nil
	version := h.trace.versionOf(info.library.Name, h.stackOf(o))
	var sentences []string
	for _, known := range info.store.Settings(version) {
		s := Setting{
			Name: known.Name, Suggested: bounded(known, o.amount()), Current: jobenv.Lookup(h.process.Environment, known.Name),
			Default: known.Default, NeedsRestart: true,
		}
		now := "now " + s.Current
		if s.Current == "" {
			now = "not set in the job; default: " + s.Default
		}
		o.settings, sentences = append(o.settings, s), append(sentences, fmt.Sprintf("%s=%s (%s)", s.Name, s.Suggested, now))
	}
	if len(sentences) == 0 {
		return
	}
	o.advice += fmt.Sprintf(" For %s, set %s. That needs a restart.", strings.TrimSpace(info.library.Name+" "+version), strings.Join(sentences, " or "))
	if version == "" && info.store.DependsOnVersion() {
		o.advice += " Its version could not be read, and older ones have other names for this."
	}
}

// bounded suggests a bound well below what was held, so that it takes effect. Caches
// go beyond theirs for what is in use, so one that is too low costs only time.
func bounded(s middleware.Setting, held trace.Amount) string {
	quarter := func(n, least, most int64) int64 { return min(max(int64(1)<<bits.Len64(uint64(n))/8, least), most) }
	bytes := quarter(held.Bytes, 1<<20, 1<<30)
	return strings.NewReplacer(
		"{size}", strconv.FormatInt(bytes>>20, 10)+"M", "{bytes}", strconv.FormatInt(bytes, 10),
		"{count}", strconv.FormatInt(quarter(held.Count, 8, 512), 10),
	).Replace(s.Value)
}

func (h *holding) adviseOnLeak(o *observation) {
	o.advice = leakAdvice[h.Kind]
	h.adviseOnStore(o)
	frames := h.trace.stack(h.stackOf(o))
	if ownFrame(frames) >= 0 {
		return
	}
	for _, frame := range frames {
		if library := libraryOf(frame); library != nil && library.Role == middleware.Interpreter {
			if h.Kind.IsHost() && o.advice == leakAdvice[h.Kind] {
				o.advice = "Look for objects that the program keeps, as in a list that grows."
			}
			o.advice += fmt.Sprintf(" The call comes through %s, and stacks don't show a script's lines.", cmp.Or(frame.Library, library.Name))
			return
		}
	}
}
