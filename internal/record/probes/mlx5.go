package probes

import "github.com/mrtrace/mrtrace/internal/trace"

// Offsets in struct mlx5dv_devx_umem_in.
const (
	umemAddress = 0
	umemSize    = 8
	umemAccess  = 16
	umemMask    = 32
	umemFD      = 40
)

// mlx5 is mostly DEVX memory (a umem). That pins pages but is not a region, so the kernel does not list it.
var mlx5 = library{
	name:   "libmlx5",
	common: readDeviceName,
	refine: finishVerb,
	rows: []Probe{
		{
			Symbol: "mlx5dv_open_device", Version: "MLX5_1.7",
			Op: trace.OpAcquire, Kind: trace.KindVerbsContext, Result: Pointer,
			Fields: returnsContext,
		},
		{
			Symbol: "mlx5dv_reg_dmabuf_mr", Version: "MLX5_1.25",
			Op: trace.OpAcquire, Kind: trace.KindMR, Result: Pointer, Flags: trace.FlagDMABuf,
			Fields: returnsRegion(dmabufArguments),
		},
		{
			Symbol: "mlx5dv_devx_umem_reg", Version: "MLX5_1.7",
			Op: trace.OpAcquire, Kind: trace.KindMR, Result: Pointer, Flags: trace.FlagUnlisted,
			Fields: Fields{Handle: result, Context: arg(0), Address: arg(1), Length: arg(2), Access: arg(3).as32()},
		},
		{
			Symbol: "mlx5dv_devx_umem_reg_ex", Version: "MLX5_1.19",
			Op: trace.OpAcquire, Kind: trace.KindMR, Result: Pointer, Flags: trace.FlagUnlisted,
			Fields: Fields{
				Handle:     result,
				Context:    arg(0),
				Address:    arg(1).at(umemAddress),
				Length:     arg(1).at(umemSize),
				Access:     arg(1).at(umemAccess).as32(),
				Mask:       arg(1).at(umemMask),
				Descriptor: arg(1).at(umemFD).as32(),
			},
			Refine: noteDMABufUmem,
		},
		{
			Symbol: "mlx5dv_devx_umem_dereg", Version: "MLX5_1.7",
			Op: trace.OpRelease, Kind: trace.KindMR, Result: Status, Flags: trace.FlagUnlisted,
			Fields: Fields{Handle: arg(0)},
		},
		{
			Symbol: "mlx5dv_devx_umem_export", Version: "MLX5_1.27",
			Op: trace.OpExport, Kind: trace.KindMR, Result: Status, Flags: trace.FlagUnlisted,
			Fields: Fields{Handle: arg(0)},
		},
		{
			Symbol: "mlx5dv_devx_umem_import", Version: "MLX5_1.27",
			Op: trace.OpImport, Kind: trace.KindMR, Result: Pointer, Flags: trace.FlagUnlisted,
			Fields: Fields{Handle: result, Context: arg(0)},
		},
		{
			Symbol: "mlx5dv_devx_umem_unimport", Version: "MLX5_1.27",
			Op: trace.OpUnimport, Kind: trace.KindMR, Result: Void, Flags: trace.FlagUnlisted,
			Fields: Fields{Handle: arg(0)},
		},
	},
}

// noteDMABufUmem knows that with a dma-buf, addr is an offset into it.
func noteDMABufUmem(e *trace.Event, v *Values) {
	const hasDMABuf = 1
	if v.Fields[Mask]&hasDMABuf == 0 {
		e.Descriptor = 0
		return
	}
	e.Flags |= trace.FlagDMABuf
	e.Offset = e.Address
	e.Address = 0
}
