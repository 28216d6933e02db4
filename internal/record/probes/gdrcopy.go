package probes

import "github.com/mrtrace/mrtrace/internal/trace"

var gdrcopy = library{
	name: "libgdrapi",
	rows: []Probe{
		{
			Symbol: "gdr_pin_buffer", Op: trace.OpAcquire, Kind: trace.KindGDR, Result: Status,
			Fields: Fields{Context: arg(0), Address: arg(1), Length: arg(2), Handle: out(5)},
		},
		{
			Symbol: "gdr_pin_buffer_v2", Op: trace.OpAcquire, Kind: trace.KindGDR, Result: Status,
			Fields: Fields{Context: arg(0), Address: arg(1), Length: arg(2), Handle: out(4)},
		},
		{
			Symbol: "gdr_unpin_buffer", Op: trace.OpRelease, Kind: trace.KindGDR, Result: Status,
			Fields: Fields{Context: arg(0), Handle: arg(1)},
		},
		{
			// It unpins what is left, by a call that the compiler may have inlined.
			Symbol: "gdr_close", Op: trace.OpCloseContext, Kind: trace.KindGDR, Result: Status,
			Fields: Fields{Context: arg(0)},
		},
	},
}
