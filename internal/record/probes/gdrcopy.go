package probes

import "github.com/mrtrace/mrtrace/internal/trace"

func gdrcopy(symbol string, op trace.Op, fields Fields) Probe {
	fields[Context] = arg(0)
	return Probe{Library: "libgdrapi", Symbol: symbol, Op: op, Kind: trace.KindGDR, Result: Status, Fields: fields}
}

var gdrcopyTable = []Probe{
	gdrcopy("gdr_pin_buffer", trace.OpAcquire, Fields{Address: arg(1), Length: arg(2), Handle: out(5)}),
	gdrcopy("gdr_pin_buffer_v2", trace.OpAcquire, Fields{Address: arg(1), Length: arg(2), Handle: out(4)}),
	gdrcopy("gdr_unpin_buffer", trace.OpRelease, Fields{Handle: arg(1)}),
	// It unpins what is left, by a call that the compiler may have inlined.
	gdrcopy("gdr_close", trace.OpCloseContext, Fields{}),
}
