package middleware

// These are the stores that have a Bound. Their functions are only those whose memory the cache
// keeps, since a leak in any of them is taken for the cache.

var hdf5Identifiers = []string{"H5I_register", "H5I__register"}

var hdf5MetadataCache = Store{
	kinds: host,
	functions: []string{
		"H5C_", "H5AC_",
		// An object's header is an entry, with the messages that are added to it or decoded from it.
		"H5O_create", "H5O_apply_ohdr", "H5O_msg_create", "H5O_msg_append", "H5O_msg_write", "H5O_msg_read_oh",
		// An attribute's message shares its type, its space and its owner's path.
		"H5A__create", "H5G_name_set",
		// The nodes of indexes and heaps are entries.
		"H5B_create", "H5B_insert", "H5B2_create", "H5B2_insert", "H5HL_create", "H5HL_insert", "H5HF_create",
		"H5HF_insert", "H5HG_insert",
		// The table of open objects gives its nodes back to a free list, from which the cache takes them.
		"H5FO_",
	},
	Advice: "To hold less, close files that are not in use or reopen them now and " +
		"then, which empties their metadata caches, or lower max_size with H5Pset_mdc_config.",
	Bound: &Bound{
		Cache: "HDF5's metadata cache",
		Scope: "for each open file, counted as on disk",
		Bytes: 32 << 20,
		DoubtAbove: "Entries take many times more in memory than on disk, and the trace does not show how many " +
			"files are open.",
		handles: hdf5Identifiers,
	},
}

var hdf5ChunkCache = Store{
	kinds:     host,
	functions: []string{"H5D__chunk_lock"},
	Advice: "To hold less, close datasets that are not in use, or set a lower size " +
		"with H5Pset_chunk_cache (in netCDF, nc_set_var_chunk_cache).",
	Bound: &Bound{
		Cache:      "HDF5's chunk cache",
		Scope:      "for each open dataset, by HDF5 1.14's default",
		Bytes:      1 << 20,
		DoubtAbove: "The trace does not show how many datasets are open, or what size was set for them.",
		handles:    hdf5Identifiers,
	},
}

// primitiveCache includes ideep's, in which PyTorch keeps the descriptors of the same primitives.
var primitiveCache = Store{
	kinds: host,
	functions: []string{
		"dnnl::impl::primitive_t::create_primitive_common", "dnnl::impl::primitive_cache",
		"ideep::utils::computation_cache", "ideep::utils::lru_cache",
	},
	Advice: "Each new shape of an input adds an entry. To hold less, pad the inputs to a few shapes, " +
		"or lower the bounds.",
	NeedsAllSettings: true,
	settings: []Setting{
		{Name: "ONEDNN_PRIMITIVE_CACHE_CAPACITY", Value: "{count}", Default: "1024"},
		{Name: "LRU_CACHE_CAPACITY", Value: "{count}", Default: "1024, in PyTorch"},
	},
	Bound: &Bound{
		Cache:      "oneDNN's primitive cache",
		Scope:      "of any size",
		entries:    1024,
		variables:  []string{"ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"},
		DoubtAbove: "PyTorch keeps that many for each thread and each sort of operation.",
		handles:    []string{"dnnl_primitive_create"},
	},
}

var libfabricRegionCache = Store{
	kinds:     regions,
	functions: []string{"ofi_mr_cache_search"},
	Lazy:      true,
	Advice:    libfabricRegionAdvice,
	settings:  libfabricRegionSettings,
	Bound: &Bound{
		Cache:     "libfabric's registration cache",
		Scope:     "for each domain",
		entries:   1024,
		variables: []string{"FI_MR_CACHE_MAX_COUNT"},
		DoubtBelow: "An fi_mr that is never closed would look the same. " +
			"With FI_MR_CACHE_MAX_COUNT=0, only those would stay.",
	},
}

var libfabricImportCache = Store{
	kinds:     imports,
	functions: []string{"ofi_ipc_cache_search"},
	Lazy:      true,
	Advice:    libfabricImportAdvice,
	settings:  libfabricImportSettings,
	Bound: &Bound{
		Cache:     "libfabric's IPC cache",
		Scope:     "for each domain",
		entries:   1024,
		variables: []string{"FI_MR_CACHE_MAX_COUNT"},
	},
}

// Without its symbols, libfabric's caches can't be told from the rest of it. Their advice is the same.
const (
	libfabricRegionAdvice = "Close each fi_mr that the program opens. " +
		"If libfabric's cache holds them, reuse or free the buffers, or lower its bounds."
	libfabricImportAdvice = "libfabric's IPC cache keeps peers' buffers open. Reuse the buffers, or lower its bound."
)

var (
	libfabricRegionSettings = []Setting{
		{Name: "FI_MR_CACHE_MAX_SIZE", Value: "{bytes}", Default: "half of the RAM for each core"},
		{Name: "FI_MR_CACHE_MAX_COUNT", Value: "{count}", Default: "1024"},
	}
	libfabricImportSettings = []Setting{{Name: "FI_MR_CACHE_MAX_COUNT", Value: "{count}", Default: "1024"}}
)
