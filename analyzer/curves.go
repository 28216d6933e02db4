package analyzer

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// drawn takes the highest level in each of some equal parts of the holding's time.
func (h *holding) drawn(history ledger.History) Curve {
	const parts = 120
	if len(history) == 0 || h.end <= h.start {
		return Curve{}
	}
	c, points := Curve{From: h.start, To: h.end}, curveOf(history, byBytes)
	for part := range time.Duration(parts) {
		from, to := h.start+(h.end-h.start)*part/parts, h.start+(h.end-h.start)*(part+1)/parts
		level := history.At(from).Bytes
		for i := points.indexAt(from + 1); i < len(points) && points[i].to <= to; i++ {
			level = max(level, points[i].high)
		}
		c.Bytes = append(c.Bytes, level)
	}
	return c
}

func (h *holding) curveOfKind() Curve {
	if h.Kind.IsHost() {
		c := h.drawn(h.resident())
		c.Limit, c.LimitBytes = "cgroup", h.trace.CgroupSamples(h.trace.CgroupOf(h.process))[trace.MetricMemoryLimit].Last().Bytes
		if h.trace.CgroupOf(h.process) == 0 || c.LimitBytes <= 0 {
			c.Limit, c.LimitBytes = "ram", h.trace.MachineSamples()[trace.MetricMemoryLimit].Last().Bytes
		}
		return c
	}
	c := h.drawn(origin(h.Sites()).history())
	switch h.Kind {
	case trace.KindMR:
		c.Limit, c.LimitBytes = "memlock", h.process.Samples[trace.MetricMemlockLimit].Last().Bytes
	case trace.KindCUDADevice, trace.KindCUDAVMM, trace.KindCUDAIPC:
		c.Limit, c.LimitBytes = "gpu", h.process.Samples[trace.MetricGPULimit].Last().Bytes
	}
	return c
}

var unexplainedMetrics = map[string]trace.Metric{
	"copy-on-write": trace.MetricPrivate, "gpu-memory": trace.MetricUnexplainedGPUMemory, "pinned": trace.MetricUnexplainedPinned,
	"regions": trace.MetricUnexplainedBytes,
}

func (h *holding) curveOfFinding(o *observation) Curve {
	switch {
	case o.sampled:
		return h.drawn(h.HeapHistory)
	case len(o.origin) > 0:
		return h.drawn(o.origin.history())
	case o.unexplained == "shared-memory":
		return h.drawn(h.trace.CgroupSamples(h.trace.CgroupOf(h.process))[trace.MetricShared])
	case o.unexplained == "kernel-memory":
		return h.drawn(h.trace.CgroupSamples(h.trace.CgroupOf(h.process))[trace.MetricKernel])
	case unexplainedMetrics[o.unexplained] != 0:
		return h.drawn(h.process.Samples[unexplainedMetrics[o.unexplained]])
	}
	c := h.curveOfKind()
	c.Limit, c.LimitBytes = "", 0
	return c
}
