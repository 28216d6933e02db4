package probes

import "github.com/mrtrace/mrtrace/internal/trace"

// Offsets in struct rdma_cm_event.
const (
	eventID   = 0
	eventType = 16
)

const eventConnectRequest = 4 // RDMA_CM_EVENT_CONNECT_REQUEST

// rdmacm makes its queues, contexts and channels by the calls of these rows and of libibverbs, so
// rdma_create_qp, rdma_get_request and rdma_destroy_ep need none of their own.
var rdmacm = library{
	name:   "librdmacm",
	common: func(p *Probe) { p.Version = "RDMACM_1.0" },
	rows: []Probe{
		{
			Symbol: "rdma_create_event_channel", Op: trace.OpAcquire, Kind: trace.KindCMChannel, Result: Pointer,
			Fields: Fields{Handle: result},
		},
		{
			Symbol: "rdma_destroy_event_channel", Op: trace.OpRelease, Kind: trace.KindCMChannel, Result: Void,
			Fields: Fields{Handle: arg(0)},
		},
		{
			Symbol: "rdma_create_id", Op: trace.OpAcquire, Kind: trace.KindCMID, Result: Status,
			Fields: Fields{Handle: out(1)},
		},
		{
			Symbol: "rdma_create_ep", Op: trace.OpAcquire, Kind: trace.KindCMID, Result: Status,
			Fields: Fields{Handle: out(0)}, Waits: true,
		},
		{
			Symbol: "rdma_get_cm_event", Op: trace.OpAcquire, Kind: trace.KindCMID, Result: Status,
			Fields: Fields{Handle: out(1).at(eventID), Mask: out(1).at(eventType).as32()},
			Refine: keepConnectRequest, Waits: true, IsPolled: true,
		},
		{
			Symbol: "rdma_destroy_id", Op: trace.OpRelease, Kind: trace.KindCMID, Result: Status,
			Fields: Fields{Handle: arg(0)},
		},
	},
}

// keepConnectRequest drops all other events, as only that one brings a new identifier.
func keepConnectRequest(e *trace.Event, v *Values) {
	if v.Fields[Mask] != eventConnectRequest {
		e.Op = 0
	}
}
