package probes

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"strconv"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Offsets in CUmemAllocationProp.
const (
	propLocationType = 8
	propLocationID   = 12
)

var (
	// pointerAndSize is for a function that starts (CUdeviceptr *pointer, size_t size).
	pointerAndSize = Fields{Handle: out(0), Address: out(0), Length: arg(1)}
	// otherContextKinds are those that end with a context, beside device memory.
	otherContextKinds = []trace.Kind{trace.KindCUDAPinned, trace.KindCUDAManaged, trace.KindCUDAIPC}
)

// cuda is the driver and not the runtime, which is usually linked in and stripped. cuGetProcAddress
// hands out these same addresses. The functions that are Hooked are those that UCX patches.
//
// The unsuffixed cuMemAlloc, cuMemAllocPitch, cuMemAllocHost and cuMemFree have 32-bit sizes and
// pointers, and are left out.
var cuda = library{
	name: "libcuda",
	common: func(p *Probe) {
		p.Result = Status
		p.Opaque = true
		if p.Hooking != Hooked {
			p.Hooking = MayBeHooked
		}
	},
	rows: []Probe{
		// Pinned host memory.
		{
			Symbol: "cuMemHostAlloc", aliases: []string{"cuMemAllocHost_v2"},
			Op: trace.OpAcquire, Kind: trace.KindCUDAPinned,
			Fields: pointerAndSize,
		},
		{
			Symbol: "cuMemFreeHost", Hooking: Hooked,
			Op: trace.OpRelease, Kind: trace.KindCUDAPinned,
			Fields: Fields{Handle: arg(0)},
		},
		{
			Symbol: "cuMemHostRegister_v2", aliases: []string{"cuMemHostRegister"},
			Op: trace.OpAcquire, Kind: trace.KindCUDAPinned, Flags: trace.FlagRegistered,
			Fields: Fields{Handle: arg(0), Address: arg(0), Length: arg(1)},
		},
		{
			Symbol: "cuMemHostUnregister",
			Op:     trace.OpRelease, Kind: trace.KindCUDAPinned, Flags: trace.FlagRegistered,
			Fields: Fields{Handle: arg(0)},
		},

		// Device and managed memory.
		{
			Symbol: "cuMemAlloc_v2", Hooking: Hooked,
			Op: trace.OpAcquire, Kind: trace.KindCUDADevice,
			Fields: pointerAndSize,
		},
		{
			Symbol: "cuMemAllocManaged", Hooking: Hooked,
			Op: trace.OpAcquire, Kind: trace.KindCUDAManaged,
			Fields: pointerAndSize,
		},
		{
			Symbol: "cuMemAllocPitch_v2", Hooking: Hooked,
			Op: trace.OpAcquire, Kind: trace.KindCUDADevice,
			Fields: Fields{Handle: out(0), Address: out(0), Length: out(1), Extra: arg(3)}, // the pitch and the height
			Refine: multiplyLengthByExtra,
		},
		{
			Symbol: "cuMemFree_v2", Hooking: Hooked,
			Op: trace.OpRelease, Kind: trace.KindCUDADevice, Also: []trace.Kind{trace.KindCUDAManaged},
			Fields: Fields{Handle: arg(0)},
		},
		{
			Symbol: "cuMemAllocAsync", Hooking: Hooked,
			aliases: []string{"cuMemAllocAsync_ptsz", "cuMemAllocFromPoolAsync", "cuMemAllocFromPoolAsync_ptsz"},
			Op:      trace.OpAcquire, Kind: trace.KindCUDADevice, Flags: trace.FlagOutlivesContext,
			Fields: pointerAndSize,
		},
		{
			Symbol: "cuMemFreeAsync", aliases: []string{"cuMemFreeAsync_ptsz"}, Hooking: Hooked,
			Op: trace.OpRelease, Kind: trace.KindCUDADevice,
			Fields: Fields{Handle: arg(0)},
		},

		// Virtual memory management.
		{
			Symbol: "cuMemCreate", Op: trace.OpAcquire, Kind: trace.KindCUDAVMM, Flags: trace.FlagOutlivesContext,
			Fields: Fields{
				Handle: out(0),
				Length: arg(1),
				Mask:   arg(2).at(propLocationType).as32(),
				Extra:  arg(2).at(propLocationID).as32(),
			},
			Refine: noteLocation,
		},
		{
			Symbol: "cuMemRetainAllocationHandle", Op: trace.OpRetain, Kind: trace.KindCUDAVMM,
			Fields: Fields{Handle: out(0), Address: arg(1)},
		},
		{
			Symbol: "cuMemMap", Op: trace.OpMap, Kind: trace.KindCUDAVMM, Hooking: Hooked,
			Fields: Fields{Address: arg(0), Length: arg(1), Handle: arg(3)},
		},
		{
			Symbol: "cuMemUnmap", Op: trace.OpUnmap, Kind: trace.KindCUDAVMM, Hooking: Hooked,
			Fields: Fields{Address: arg(0), Length: arg(1)},
		},
		{
			Symbol: "cuMemRelease", Op: trace.OpRelease, Kind: trace.KindCUDAVMM,
			Fields: Fields{Handle: arg(0)},
		},
		{
			Symbol: "cuMemExportToShareableHandle", Op: trace.OpExport, Kind: trace.KindCUDAVMM,
			Fields: Fields{Descriptor: out(0).as32(), Handle: arg(1), Mask: arg(2).as32()},
			Blob:   out(0), Refine: noteShareable, FollowsDescriptor: true,
		},
		{
			Symbol: "cuMemImportFromShareableHandle", Op: trace.OpAcquire, Kind: trace.KindCUDAVMM,
			Flags:  trace.FlagImported | trace.FlagOutlivesContext,
			Fields: Fields{Handle: out(0), Descriptor: arg(1).as32(), Mask: arg(2).as32()},
			Blob:   arg(1).at(0), Refine: noteShareable, FollowsDescriptor: true,
		},

		// IPC handles.
		{
			Symbol: "cuIpcGetMemHandle", Op: trace.OpExport, Kind: trace.KindCUDAIPC,
			Fields: Fields{Address: arg(1)},
			Blob:   out(0), Refine: noteIPCHandle,
		},
		{
			Symbol: "cuIpcOpenMemHandle_v2", aliases: []string{"cuIpcOpenMemHandle"},
			Op: trace.OpAcquire, Kind: trace.KindCUDAIPC, Flags: trace.FlagImported,
			Fields: Fields{Handle: out(0), Address: out(0)},
			Blob:   structArg(1).at(0), Refine: noteIPCHandle,
		},
		{
			Symbol: "cuIpcCloseMemHandle", Op: trace.OpRelease, Kind: trace.KindCUDAIPC,
			Fields: Fields{Handle: arg(0)},
		},

		// dma-buf descriptors.
		{
			Symbol: "cuMemGetHandleForAddressRange", FollowsDescriptor: true,
			Op: trace.OpAcquire, Kind: trace.KindDMABuf, Flags: trace.FlagDescriptor,
			Fields: Fields{Handle: out(0).as32(), Descriptor: out(0).as32(), Address: arg(1), Length: arg(2)},
		},

		// Contexts. The Handle of a primary one is its device.
		{
			Symbol: "cuCtxCreate_v4", aliases: []string{"cuCtxCreate_v3", "cuCtxCreate_v2"},
			Op: trace.OpOpenContext, Kind: trace.KindCUDADevice, Also: otherContextKinds,
			Fields: Fields{Handle: out(0)},
		},
		{
			Symbol: "cuCtxDestroy_v2", aliases: []string{"cuCtxDestroy"},
			Op: trace.OpCloseContext, Kind: trace.KindCUDADevice, Also: otherContextKinds,
			Fields: Fields{Handle: arg(0)},
		},
		{
			Symbol: "cuDevicePrimaryCtxRetain",
			Op:     trace.OpOpenContext, Kind: trace.KindCUDADevice, Also: otherContextKinds, Flags: trace.FlagPrimary,
			Fields: Fields{Handle: arg(1).as32()},
		},
		{
			Symbol: "cuDevicePrimaryCtxReset_v2", aliases: []string{"cuDevicePrimaryCtxReset"},
			Op: trace.OpCloseContext, Kind: trace.KindCUDADevice, Also: otherContextKinds, Flags: trace.FlagPrimary,
			Fields: Fields{Handle: arg(0).as32()},
		},
		{
			Symbol: "cuDevicePrimaryCtxRelease_v2", aliases: []string{"cuDevicePrimaryCtxRelease"},
			Op: trace.OpDropContext, Kind: trace.KindCUDADevice, Also: otherContextKinds, Flags: trace.FlagPrimary,
			Fields: Fields{Handle: arg(0).as32()},
		},
	},
}

// noteLocation takes the type of a CUmemLocation from Mask, and its id from Extra.
func noteLocation(e *trace.Event, v *Values) {
	const onDevice = 1 // CU_MEM_LOCATION_TYPE_DEVICE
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

// noteShareable takes either a descriptor or a fabric handle, as Mask says, and drops the other
// reading of the argument.
func noteShareable(e *trace.Event, v *Values) {
	const posixDescriptor = 1 // CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
	if v.Fields[Mask] != posixDescriptor {
		e.Descriptor = 0
		e.Token = tokenOf(v.Blob[:])
		return
	}
	if v.File != 0 {
		e.Token = tokenOf(binary.LittleEndian.AppendUint64([]byte(fileSalt), v.File))
	}
	if !v.UnreadableField {
		e.Flags &^= trace.FlagUnreadable
	}
	if e.Op == trace.OpExport {
		e.Flags |= trace.FlagDescriptor
	}
}
