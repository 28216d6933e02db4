package probes

import "github.com/mrtrace/mrtrace/internal/trace"

// Offsets in libibverbs' public structs. Each object starts with its context.
const (
	objectContext = 0
	queueDomain   = 16 // struct ibv_qp and struct ibv_srq
)

// verbsObjects are all of libibverbs' but the regions. verbs.go has the releases of domains and contexts.
//
// The header's inline calls, such as ibv_create_qp_ex and ibv_alloc_mw, and the providers' own, such as
// mlx5dv_create_cq, have no symbol in libibverbs. But each provider has libibverbs talk to the kernel or set the
// object up, and those functions have one. Their version changes with every release, and the arguments read here don't.
var verbsObjects = library{
	name: "libibverbs",
	common: func(p *Probe) {
		p.Opaque = true // the plain calls lead to the providers' functions too
		readDeviceName(p)
	},
	refine: finishVerb,
	rows: []Probe{
		{
			Symbol: "ibv_open_device", Version: "IBVERBS_1.1",
			Op: trace.OpAcquire, Kind: trace.KindVerbsContext, Result: Pointer,
			Fields: returnsContext,
		},
		{
			Symbol: "ibv_import_device", Version: "IBVERBS_1.10",
			Op: trace.OpAcquire, Kind: trace.KindVerbsContext, Result: Pointer,
			Fields: returnsContext,
		},
		makesInContext("ibv_alloc_pd", trace.KindDomain),

		makesInDomain("ibv_create_qp", trace.KindQueuePair),
		{
			Symbol: "ibv_cmd_create_qp_ex", aliases: []string{"ibv_cmd_create_qp_ex2"},
			Op: trace.OpAcquire, Kind: trace.KindQueuePair, Result: Status,
			Fields: fillsQueue,
		},
		destroys("ibv_destroy_qp", trace.KindQueuePair),

		makesInContext("ibv_create_cq", trace.KindCompletionQueue),
		{
			Symbol: "verbs_init_cq",
			Op:     trace.OpAcquire, Kind: trace.KindCompletionQueue, Result: Void,
			Fields: Fields{Handle: arg(0), Context: arg(1)},
		},
		destroys("ibv_destroy_cq", trace.KindCompletionQueue),

		makesInDomain("ibv_create_srq", trace.KindSharedQueue),
		{
			Symbol: "ibv_cmd_create_srq_ex",
			Op:     trace.OpAcquire, Kind: trace.KindSharedQueue, Result: Status,
			Fields: fillsQueue,
		},
		destroys("ibv_destroy_srq", trace.KindSharedQueue),

		makesInDomain("ibv_create_ah", trace.KindAddressHandle),
		destroys("ibv_destroy_ah", trace.KindAddressHandle),

		{
			Symbol: "ibv_cmd_alloc_mw",
			Op:     trace.OpAcquire, Kind: trace.KindWindow, Result: Status,
			Fields: Fields{Handle: arg(2), Domain: arg(0), Context: arg(0).at(domainContext)},
		},
		{
			Symbol: "ibv_cmd_dealloc_mw",
			Op:     trace.OpRelease, Kind: trace.KindWindow, Result: Status,
			Fields: Fields{Handle: arg(0)},
		},

		// A channel has no Context here, as its descriptor stays open when that is closed.
		{
			Symbol: "ibv_create_comp_channel", Version: "IBVERBS_1.0",
			Op: trace.OpAcquire, Kind: trace.KindCompletionChannel, Result: Pointer,
			Fields: Fields{Handle: result},
		},
		{
			Symbol: "ibv_destroy_comp_channel", Version: "IBVERBS_1.0",
			Op: trace.OpRelease, Kind: trace.KindCompletionChannel, Result: Status,
			Fields: Fields{Handle: arg(0)},
		},
	},
}

var (
	returnsContext = Fields{Handle: result, Context: result}
	// fillsQueue is for a function that takes a context, and then the provider's struct that starts with the queue.
	fillsQueue = Fields{Handle: arg(1), Context: arg(0), Domain: arg(1).at(queueDomain).atReturn()}
)

// makesInContext is the row of a function that takes a context first, and returns an object.
func makesInContext(symbol string, kind trace.Kind) Probe {
	return Probe{
		Symbol: symbol, Version: "IBVERBS_1.1", Op: trace.OpAcquire, Kind: kind, Result: Pointer,
		Fields: Fields{Handle: result, Context: arg(0)},
	}
}

// makesInDomain is that of one that takes a domain first.
func makesInDomain(symbol string, kind trace.Kind) Probe {
	row := makesInContext(symbol, kind)
	row.Fields[Domain] = arg(0)
	row.Fields[Context] = arg(0).at(domainContext)
	return row
}

func destroys(symbol string, kind trace.Kind) Probe {
	return Probe{
		Symbol: symbol, Version: "IBVERBS_1.1", Op: trace.OpRelease, Kind: kind, Result: Status,
		Fields: Fields{Handle: arg(0), Context: arg(0).at(objectContext)},
	}
}
