package probes

import "github.com/mrtrace/mrtrace/internal/trace"

// Offsets in libibverbs' public structs, which have not moved since version 22.
const (
	mrContext, mrDomain, mrLKey, mrRKey = 0, 8, 36, 40
	domainContext                       = 0
	contextDevice                       = 0
	deviceName                          = 24

	attrLength, attrAccess, attrMask, attrIOVA, attrAddress, attrFD, attrFDOffset = 0, 8, 16, 24, 32, 40, 48

	accessOnDemand = 0x40
)

func nameOf(context Source) Source { return context.at(contextDevice).at(deviceName) }

func verbs(symbol, version string, op trace.Op, style Result, fields Fields) Probe {
	return Probe{
		Library: "libibverbs", Symbol: symbol, Version: "IBVERBS_" + version,
		Op: op, Kind: trace.KindMR, Result: style, Fields: fields, Blob: nameOf(fields[Context]),
	}
}

// newRegion is a function that takes a domain first and returns an ibv_mr.
func newRegion(symbol, version string, op trace.Op, f Fields) Probe {
	f[Handle], f[LKey], f[RKey] = result, result.at(mrLKey).int32(), result.at(mrRKey).int32()
	f[Domain], f[Context] = arg(0), arg(0).at(domainContext)
	return verbs(symbol, version, op, Pointer, f)
}

// givenRegion reads the ibv_mr at entry, as the call may free it.
var givenRegion = Fields{
	Handle: arg(0), Context: arg(0).at(mrContext), Domain: arg(0).at(mrDomain),
	LKey: arg(0).at(mrLKey).int32(), RKey: arg(0).at(mrRKey).int32(),
}

var dmabufArguments = Fields{Offset: arg(1), Length: arg(2), Address: arg(3), Descriptor: arg(4).int32(), Access: arg(5).int32()}

func (p Probe) flagged(flags trace.Flags) Probe {
	p.Flags |= flags
	return p
}

func (p Probe) refined(refine func(*trace.Event, *Values)) Probe {
	p.Refine = refine
	return p
}

// The IBVERBS_1.0 symbols take other structs, and call these.
var verbsTable = []Probe{
	newRegion("ibv_reg_mr", "1.1", trace.OpAcquire, Fields{Address: arg(1), Length: arg(2), Access: arg(3).int32()}),
	newRegion("ibv_reg_mr_iova", "1.7", trace.OpAcquire, Fields{Address: arg(1), Length: arg(2), Access: arg(4).int32()}),
	newRegion("ibv_reg_mr_iova2", "1.8", trace.OpAcquire, Fields{Address: arg(1), Length: arg(2), Access: arg(4).int32()}),
	newRegion("ibv_reg_buf_mr", "1.17", trace.OpAcquire, Fields{Address: arg(2), Length: arg(3), Access: arg(4).int32()}),
	newRegion("ibv_reg_dmabuf_mr", "1.12", trace.OpAcquire, dmabufArguments).flagged(trace.FlagDMABuf),
	newRegion("ibv_reg_mr_ex", "1.15", trace.OpAcquire, Fields{
		Length: arg(1).at(attrLength), Access: arg(1).at(attrAccess).int32(), Mask: arg(1).at(attrMask), Extra: arg(1).at(attrIOVA),
		Address: arg(1).at(attrAddress), Descriptor: arg(1).at(attrFD).int32(), Offset: arg(1).at(attrFDOffset),
	}).refined(keepMaskedAttributes),
	newRegion("ibv_import_mr", "1.10", trace.OpImport, Fields{}),
	verbs("ibv_rereg_mr", "1.1", trace.OpChange, Status, Fields{
		Handle: arg(0), Mask: arg(1).int32(), Domain: arg(2), Address: arg(3), Length: arg(4), Access: arg(5).int32(),
		Context: arg(0).at(mrContext), LKey: arg(0).at(mrLKey).int32().afterwards(), RKey: arg(0).at(mrRKey).int32().afterwards(),
	}).refined(keepChangedArguments),
	verbs("ibv_unimport_mr", "1.10", trace.OpUnimport, Void, givenRegion),
	verbs("ibv_dereg_mr", "1.1", trace.OpRelease, Status, givenRegion),
	verbs("ibv_dealloc_pd", "1.1", trace.OpCloseDomain, Status, Fields{Handle: arg(0), Domain: arg(0), Context: arg(0).at(domainContext)}),
	verbs("ibv_close_device", "1.1", trace.OpCloseContext, Status, Fields{Handle: arg(0), Context: arg(0)}),
}

// keepMaskedAttributes drops the members of ibv_mr_init_attr that comp_mask
// leaves out, which the caller need not have set.
func keepMaskedAttributes(e *trace.Event, v *Values) {
	const hasIOVA, hasAddress, hasFD, hasFDOffset = 1, 2, 4, 8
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

func keepChangedArguments(e *trace.Event, v *Values) {
	const changesRange, changesDomain, changesAccess = 1, 2, 4
	const onlyForkStateFailed = -3
	if int32(v.Result) == onlyForkStateFailed {
		e.Flags, e.Error = e.Flags&^trace.FlagFailed, 0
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
