package probes

import (
	"bytes"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Offsets in libibverbs' public structs, which have not moved since version 22.
const (
	// struct ibv_mr
	mrContext = 0
	mrDomain  = 8
	mrLKey    = 36
	mrRKey    = 40

	domainContext = 0  // struct ibv_pd
	contextDevice = 0  // struct ibv_context
	deviceName    = 24 // struct ibv_device

	// struct ibv_mr_init_attr
	attrLength   = 0
	attrAccess   = 8
	attrMask     = 16
	attrIOVA     = 24
	attrAddress  = 32
	attrFD       = 40
	attrFDOffset = 48
)

// verbs has no rows for the IBVERBS_1.0 symbols, which take other structs and call these.
var verbs = library{
	name:   "libibverbs",
	common: readDeviceName,
	refine: finishVerb,
	rows: []Probe{
		{
			Symbol: "ibv_reg_mr", Version: "IBVERBS_1.1",
			Op: trace.OpAcquire, Kind: trace.KindMR, Result: Pointer,
			Fields: returnsRegion(Fields{Address: arg(1), Length: arg(2), Access: arg(3).as32()}),
		},
		{
			Symbol: "ibv_reg_mr_iova", Version: "IBVERBS_1.7",
			Op: trace.OpAcquire, Kind: trace.KindMR, Result: Pointer,
			Fields: returnsRegion(Fields{Address: arg(1), Length: arg(2), Access: arg(4).as32()}),
		},
		{
			Symbol: "ibv_reg_mr_iova2", Version: "IBVERBS_1.8",
			Op: trace.OpAcquire, Kind: trace.KindMR, Result: Pointer,
			Fields: returnsRegion(Fields{Address: arg(1), Length: arg(2), Access: arg(4).as32()}),
		},
		{
			Symbol: "ibv_reg_buf_mr", Version: "IBVERBS_1.17",
			Op: trace.OpAcquire, Kind: trace.KindMR, Result: Pointer,
			Fields: returnsRegion(Fields{Address: arg(2), Length: arg(3), Access: arg(4).as32()}),
		},
		{
			Symbol: "ibv_reg_dmabuf_mr", Version: "IBVERBS_1.12",
			Op: trace.OpAcquire, Kind: trace.KindMR, Result: Pointer, Flags: trace.FlagDMABuf,
			Fields: returnsRegion(dmabufArguments),
		},
		{
			Symbol: "ibv_reg_mr_ex", Version: "IBVERBS_1.15",
			Op: trace.OpAcquire, Kind: trace.KindMR, Result: Pointer,
			Fields: returnsRegion(Fields{
				Length:     arg(1).at(attrLength),
				Access:     arg(1).at(attrAccess).as32(),
				Mask:       arg(1).at(attrMask),
				Extra:      arg(1).at(attrIOVA),
				Address:    arg(1).at(attrAddress),
				Descriptor: arg(1).at(attrFD).as32(),
				Offset:     arg(1).at(attrFDOffset),
			}),
			Refine: keepMaskedAttributes,
		},
		{
			Symbol: "ibv_import_mr", Version: "IBVERBS_1.10",
			Op: trace.OpImport, Kind: trace.KindMR, Result: Pointer,
			Fields: returnsRegion(Fields{}),
		},
		{
			Symbol: "ibv_rereg_mr", Version: "IBVERBS_1.1",
			Op: trace.OpChange, Kind: trace.KindMR, Result: Status,
			Fields: Fields{
				Handle:  arg(0),
				Mask:    arg(1).as32(),
				Domain:  arg(2),
				Address: arg(3),
				Length:  arg(4),
				Access:  arg(5).as32(),
				Context: arg(0).at(mrContext),
				LKey:    arg(0).at(mrLKey).as32().atReturn(),
				RKey:    arg(0).at(mrRKey).as32().atReturn(),
			},
			Refine: keepChangedArguments,
		},
		{
			Symbol: "ibv_unimport_mr", Version: "IBVERBS_1.10",
			Op: trace.OpUnimport, Kind: trace.KindMR, Result: Void,
			Fields: givenRegion,
		},
		{
			Symbol: "ibv_dereg_mr", Version: "IBVERBS_1.1",
			Op: trace.OpRelease, Kind: trace.KindMR, Result: Status,
			Fields: givenRegion,
		},
		{
			Symbol: "ibv_dealloc_pd", Version: "IBVERBS_1.1",
			Op: trace.OpCloseDomain, Kind: trace.KindMR, Also: []trace.Kind{trace.KindDomain}, Result: Status,
			Fields: Fields{Handle: arg(0), Domain: arg(0), Context: arg(0).at(domainContext)},
		},
		{
			Symbol: "ibv_close_device", Version: "IBVERBS_1.1",
			Op: trace.OpCloseContext, Kind: trace.KindMR, Also: []trace.Kind{trace.KindVerbsContext}, Result: Status,
			Fields: Fields{Handle: arg(0), Context: arg(0)},
		},
	},
}

// returnsRegion adds the fields of a function that takes a domain first and returns an ibv_mr.
func returnsRegion(fields Fields) Fields {
	fields[Domain] = arg(0)
	fields[Context] = arg(0).at(domainContext)
	fields[Handle] = result
	fields[LKey] = result.at(mrLKey).as32()
	fields[RKey] = result.at(mrRKey).as32()
	return fields
}

// givenRegion reads the ibv_mr at entry, as the call may free it.
var givenRegion = Fields{
	Handle:  arg(0),
	Context: arg(0).at(mrContext),
	Domain:  arg(0).at(mrDomain),
	LKey:    arg(0).at(mrLKey).as32(),
	RKey:    arg(0).at(mrRKey).as32(),
}

var dmabufArguments = Fields{
	Offset:     arg(1),
	Length:     arg(2),
	Address:    arg(3),
	Descriptor: arg(4).as32(),
	Access:     arg(5).as32(),
}

// readDeviceName has the device's name read, if the row has a Context to find it by.
func readDeviceName(p *Probe) {
	if context := p.Fields[Context]; context.Set {
		p.Blob = context.at(contextDevice).at(deviceName)
	}
}

func finishVerb(e *trace.Event, v *Values) {
	const accessOnDemand = 0x40 // IBV_ACCESS_ON_DEMAND
	v.Device, _, _ = bytes.Cut(v.Blob[:], []byte{0})
	if e.Access&accessOnDemand != 0 {
		e.Flags |= trace.FlagOnDemand
	}
}

// keepMaskedAttributes drops the members of ibv_mr_init_attr that comp_mask
// leaves out, which the caller need not have set.
func keepMaskedAttributes(e *trace.Event, v *Values) {
	const (
		hasIOVA = 1 << iota
		hasAddress
		hasFD
		hasFDOffset
	)
	mask := v.Fields[Mask]
	if mask&hasAddress == 0 {
		e.Address = 0
		if mask&hasIOVA != 0 {
			e.Address = v.Fields[Extra]
		}
	}
	if mask&hasFDOffset == 0 {
		e.Offset = 0
	}
	if mask&hasFD == 0 {
		e.Descriptor = 0
	} else {
		e.Flags |= trace.FlagDMABuf
	}
}

// keepChangedArguments says which arguments of ibv_rereg_mr count.
func keepChangedArguments(e *trace.Event, v *Values) {
	const (
		changesRange = 1 << iota
		changesDomain
		changesAccess
	)
	const onlyForkStateFailed = -3 // the region has been changed all the same
	if int32(v.Result) == onlyForkStateFailed {
		e.Flags &^= trace.FlagFailed
		e.Error = 0
	}
	mask := v.Fields[Mask]
	if mask&changesRange != 0 {
		e.Flags |= trace.FlagNewRange
	}
	if mask&changesDomain != 0 {
		e.Flags |= trace.FlagNewDomain
	}
	if mask&changesAccess != 0 {
		e.Flags |= trace.FlagNewAccess
	} else {
		e.Access = 0
	}
}
