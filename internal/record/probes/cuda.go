package probes

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// The driver is probed and not the runtime, which is usually linked in and
// stripped. cuGetProcAddress hands out these same addresses.

// Offsets in CUmemAllocationProp.
const propLocationType, propLocationID = 8, 12

func driver(symbol string, op trace.Op, kind trace.Kind, fields Fields) Probe {
	return Probe{Library: "libcuda", Symbol: symbol, Op: op, Kind: kind, Result: Status, Fields: fields, Hooking: MayBeHooked, Opaque: true}
}

// out is what a call stores through a pointer.
func out(index int) Source { return arg(index).at(0).afterwards() }

// hooked marks the functions that UCX patches.
func (p Probe) hooked() Probe {
	p.Hooking = Hooked
	return p
}

func (p Probe) affecting(kinds ...trace.Kind) Probe {
	p.Also = kinds
	return p
}

func (p Probe) withBlob(blob Source, refine func(*trace.Event, *Values)) Probe {
	p.Blob, p.Refine = blob, refine
	return p
}

func (p Probe) followingDescriptor() Probe {
	p.FollowsDescriptor = true
	return p
}

// also returns the row, and copies for other symbols with the same arguments.
func (p Probe) also(symbols ...string) []Probe {
	rows := []Probe{p}
	for _, symbol := range symbols {
		p.Symbol = symbol
		rows = append(rows, p)
	}
	return rows
}

func allocates(symbol string, kind trace.Kind) Probe {
	return driver(symbol, trace.OpAcquire, kind, Fields{Handle: out(0), Address: out(0), Length: arg(1)})
}

func frees(symbol string, kind trace.Kind) Probe {
	return driver(symbol, trace.OpRelease, kind, Fields{Handle: arg(0)})
}

func onContext(symbol string, op trace.Op, handle Source) Probe {
	return driver(symbol, op, trace.KindCUDADevice, Fields{Handle: handle}).affecting(trace.KindCUDAPinned, trace.KindCUDAManaged, trace.KindCUDAIPC)
}

// The unsuffixed cuMemAlloc, cuMemAllocPitch, cuMemAllocHost and cuMemFree have 32-bit sizes and pointers.
var cudaTable = slices.Concat(
	[]Probe{
		allocates("cuMemHostAlloc", trace.KindCUDAPinned),
		allocates("cuMemAllocHost_v2", trace.KindCUDAPinned),
		frees("cuMemFreeHost", trace.KindCUDAPinned).hooked(),
		frees("cuMemHostUnregister", trace.KindCUDAPinned).flagged(trace.FlagRegistered),

		allocates("cuMemAlloc_v2", trace.KindCUDADevice).hooked(),
		allocates("cuMemAllocManaged", trace.KindCUDAManaged).hooked(),
		driver("cuMemAllocPitch_v2", trace.OpAcquire, trace.KindCUDADevice, Fields{Handle: out(0), Address: out(0), Length: out(1), Extra: arg(3)}).
			refined(func(e *trace.Event, v *Values) { e.Length *= v.Fields[Extra] }).hooked(),
		frees("cuMemFree_v2", trace.KindCUDADevice).affecting(trace.KindCUDAManaged).hooked(),

		driver("cuMemCreate", trace.OpAcquire, trace.KindCUDAVMM, Fields{
			Handle: out(0), Length: arg(1), Mask: arg(2).at(propLocationType).int32(), Extra: arg(2).at(propLocationID).int32(),
		}).flagged(trace.FlagOutlivesContext).refined(noteLocation),
		driver("cuMemRetainAllocationHandle", trace.OpRetain, trace.KindCUDAVMM, Fields{Handle: out(0), Address: arg(1)}),
		driver("cuMemMap", trace.OpMap, trace.KindCUDAVMM, Fields{Address: arg(0), Length: arg(1), Handle: arg(3)}).hooked(),
		driver("cuMemUnmap", trace.OpUnmap, trace.KindCUDAVMM, Fields{Address: arg(0), Length: arg(1)}).hooked(),
		frees("cuMemRelease", trace.KindCUDAVMM),
		driver("cuMemExportToShareableHandle", trace.OpExport, trace.KindCUDAVMM, Fields{Descriptor: out(0).int32(), Handle: arg(1), Mask: arg(2).int32()}).
			withBlob(out(0), noteShareable).followingDescriptor(),
		driver("cuMemImportFromShareableHandle", trace.OpAcquire, trace.KindCUDAVMM, Fields{Handle: out(0), Descriptor: arg(1).int32(), Mask: arg(2).int32()}).
			flagged(trace.FlagImported|trace.FlagOutlivesContext).withBlob(arg(1).at(0), noteShareable).followingDescriptor(),

		driver("cuIpcGetMemHandle", trace.OpExport, trace.KindCUDAIPC, Fields{Address: arg(1)}).withBlob(out(0), noteIPCHandle),
		frees("cuIpcCloseMemHandle", trace.KindCUDAIPC),

		driver("cuMemGetHandleForAddressRange", trace.OpAcquire, trace.KindDMABuf, Fields{
			Handle: out(0).int32(), Descriptor: out(0).int32(), Address: arg(1), Length: arg(2),
		}).flagged(trace.FlagDescriptor).followingDescriptor(),

		onContext("cuDevicePrimaryCtxRetain", trace.OpOpenContext, arg(1).int32()).flagged(trace.FlagPrimary),
	},
	driver("cuMemHostRegister_v2", trace.OpAcquire, trace.KindCUDAPinned, Fields{Handle: arg(0), Address: arg(0), Length: arg(1)}).
		flagged(trace.FlagRegistered).also("cuMemHostRegister"),
	allocates("cuMemAllocAsync", trace.KindCUDADevice).flagged(trace.FlagOutlivesContext).hooked().
		also("cuMemAllocAsync_ptsz", "cuMemAllocFromPoolAsync", "cuMemAllocFromPoolAsync_ptsz"),
	frees("cuMemFreeAsync", trace.KindCUDADevice).hooked().also("cuMemFreeAsync_ptsz"),
	// The 64-byte handle is passed by value, on the stack.
	driver("cuIpcOpenMemHandle_v2", trace.OpAcquire, trace.KindCUDAIPC, Fields{Handle: out(0), Address: out(0)}).
		flagged(trace.FlagImported).withBlob(arg(StackArguments).at(0), noteIPCHandle).also("cuIpcOpenMemHandle"),
	onContext("cuCtxCreate_v4", trace.OpOpenContext, out(0)).also("cuCtxCreate_v3", "cuCtxCreate_v2"),
	onContext("cuCtxDestroy_v2", trace.OpCloseContext, arg(0)).also("cuCtxDestroy"),
	onContext("cuDevicePrimaryCtxReset_v2", trace.OpCloseContext, arg(0).int32()).flagged(trace.FlagPrimary).also("cuDevicePrimaryCtxReset"),
	onContext("cuDevicePrimaryCtxRelease_v2", trace.OpDropContext, arg(0).int32()).flagged(trace.FlagPrimary).also("cuDevicePrimaryCtxRelease"),
)

func noteLocation(e *trace.Event, v *Values) {
	const onDevice = 1
	if v.Fields[Mask] == onDevice {
		v.Device = strconv.AppendUint([]byte("gpu"), v.Fields[Extra], 10)
		return
	}
	e.Flags |= trace.FlagHost
	v.Device = []byte("host")
}

// tokenOf hashes a handle, since whoever has the handle can open the memory.
func tokenOf(handle []byte) uint64 {
	sum := sha256.Sum256(handle)
	return binary.LittleEndian.Uint64(sum[:])
}

func noteIPCHandle(e *trace.Event, v *Values) { e.Token = tokenOf(v.Blob[:]) }

// fileSalt keeps a kernel address from being worked out from its token.
var fileSalt = rand.Text()

// noteShareable takes either a descriptor or a fabric handle, and drops the other reading of the argument.
func noteShareable(e *trace.Event, v *Values) {
	const posixDescriptor = 1
	if v.Fields[Mask] != posixDescriptor {
		e.Descriptor, e.Token = 0, tokenOf(v.Blob[:])
		return
	}
	e.Token = tokenOf(binary.LittleEndian.AppendUint64([]byte(fileSalt), v.File))
	if !v.UnreadableField {
		e.Flags &^= trace.FlagUnreadable
	}
	if e.Op == trace.OpExport {
		e.Flags |= trace.FlagDescriptor
	}
}
