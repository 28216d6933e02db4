package probes

import "github.com/mrtrace/mrtrace/internal/trace"

// Offsets in struct mlx5dv_devx_umem_in.
const umemAddress, umemSize, umemAccess, umemMask, umemFD = 0, 8, 16, 32, 40

func (p Probe) inMLX5(version string) Probe {
	p.Library, p.Version = "libmlx5", "MLX5_"+version
	return p
}

// umem is a function on DEVX memory, which pins pages but is not a region.
func umem(symbol, version string, op trace.Op, style Result, fields Fields) Probe {
	return verbs(symbol, "", op, style, fields).inMLX5(version).flagged(trace.FlagUnlisted)
}

var mlx5Table = []Probe{
	newRegion("mlx5dv_reg_dmabuf_mr", "", trace.OpAcquire, dmabufArguments).inMLX5("1.25").flagged(trace.FlagDMABuf),
	umem("mlx5dv_devx_umem_reg", "1.7", trace.OpAcquire, Pointer, Fields{
		Handle: result, Context: arg(0), Address: arg(1), Length: arg(2), Access: arg(3).int32(),
	}),
	umem("mlx5dv_devx_umem_reg_ex", "1.19", trace.OpAcquire, Pointer, Fields{
		Handle: result, Context: arg(0), Address: arg(1).at(umemAddress), Length: arg(1).at(umemSize),
		Access: arg(1).at(umemAccess).int32(), Mask: arg(1).at(umemMask), Descriptor: arg(1).at(umemFD).int32(),
	}).refined(noteDMABufUmem),
	umem("mlx5dv_devx_umem_dereg", "1.7", trace.OpRelease, Status, Fields{Handle: arg(0)}),
	umem("mlx5dv_devx_umem_export", "1.27", trace.OpExport, Status, Fields{Handle: arg(0)}),
	umem("mlx5dv_devx_umem_import", "1.27", trace.OpImport, Pointer, Fields{Handle: result, Context: arg(0)}),
	umem("mlx5dv_devx_umem_unimport", "1.27", trace.OpUnimport, Void, Fields{Handle: arg(0)}),
}

// noteDMABufUmem knows that with a dma-buf, addr is an offset into it.
func noteDMABufUmem(e *trace.Event, v *Values) {
	const hasDMABuf = 1
	if v.Fields[Mask]&hasDMABuf == 0 {
		e.Descriptor = 0
		return
	}
	e.Flags |= trace.FlagDMABuf
	e.Offset, e.Address = e.Address, 0
}
