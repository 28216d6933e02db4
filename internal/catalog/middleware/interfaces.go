package middleware

import "strings"

// interfaces pair each call that makes an object with the one that releases it.
// A test checks every name against the libraries' own headers.
var interfaces = []Interface{
	{
		Name:       "MPI",
		prefixes:   []string{"MPI_"},
		IsComplete: true,
		objects: []Object{
			{
				Title: "MPI keys", Release: "MPI_Comm_free_keyval",
				makers: []string{"MPI_Comm_create_keyval"},
			},
			{
				Title: "MPI error handlers", Release: "MPI_Errhandler_free", InPython: "Errhandler.Free",
				makers: []string{"MPI_*_create_errhandler", "MPI_*_get_errhandler"},
			},
			{
				Title: "MPI datatypes", Release: "MPI_Type_free", InPython: "Datatype.Free",
				makers: []string{
					"MPI_Type_contiguous", "MPI_Type_vector", "MPI_Type_indexed", "MPI_Type_dup",
					"MPI_Type_create_h*", "MPI_Type_create_indexed_block", "MPI_Type_create_struct",
					"MPI_Type_create_subarray", "MPI_Type_create_darray", "MPI_Type_create_resized",
					"MPI_Type_get_contents",
				},
			},
			{
				Title: "MPI communicators", Release: "MPI_Comm_free", InPython: "Comm.Free",
				makers: []string{
					"MPI_Comm_dup*", "MPI_Comm_idup*", "MPI_Comm_split*", "MPI_Comm_create*", "MPI_Cart_create",
					"MPI_Cart_sub", "MPI_Graph_create", "MPI_Dist_graph_create*", "MPI_Intercomm_create*",
					"MPI_Intercomm_merge", "MPI_Comm_spawn*", "MPI_Comm_accept", "MPI_Comm_connect", "MPI_Comm_join",
				},
				others: []string{"MPI_Comm_disconnect"},
			},
			{
				Title: "MPI groups", Release: "MPI_Group_free", InPython: "Group.Free",
				makers: []string{
					"MPI_Comm_group", "MPI_Comm_remote_group", "MPI_*_get_group", "MPI_Group_*incl",
					"MPI_Group_*excl", "MPI_Group_union", "MPI_Group_intersection", "MPI_Group_difference",
					"MPI_Group_from_session_pset",
				},
			},
			{
				Title: "MPI windows", Release: "MPI_Win_free", InPython: "Win.Free",
				makers: []string{"MPI_Win_create", "MPI_Win_create_dynamic", "MPI_Win_allocate*"},
			},
			{
				Title: "attachments to MPI windows", Release: "MPI_Win_detach", InPython: "Win.Detach",
				makers: []string{"MPI_Win_attach"},
			},
			{
				Title: "MPI info objects", Release: "MPI_Info_free", InPython: "Info.Free",
				makers: []string{"MPI_Info_create*", "MPI_Info_dup", "MPI_*_get_info"},
			},
			{
				Title: "MPI operations", Release: "MPI_Op_free", InPython: "Op.Free",
				makers: []string{"MPI_Op_create"},
			},
			{
				Title: "MPI files", Release: "MPI_File_close", InPython: "File.Close",
				makers: []string{"MPI_File_open"},
			},
			{
				Title: "MPI sessions", Release: "MPI_Session_finalize", InPython: "Session.Finalize",
				makers: []string{"MPI_Session_init"},
			},
			{
				Title: "buffers of MPI", Release: "MPI_Free_mem", InPython: "Free_mem",
				makers: []string{"MPI_Alloc_mem"},
			},
			{
				Title: "persistent MPI requests", Release: "MPI_Request_free", InPython: "Request.Free",
				IsRequest: true,
				makers:    []string{"MPI_*_init"},
			},
			{
				Title: "MPI requests", Release: "MPI_Wait", InPython: "Request.Wait", IsRequest: true,
				makers: []string{
					"MPI_I*send*", "MPI_I*recv", "MPI_Ibarrier", "MPI_Ibcast", "MPI_I*gather*", "MPI_I*scatter*",
					"MPI_I*alltoall*", "MPI_I*reduce", "MPI_I*scan", "MPI_Rput", "MPI_Rget*", "MPI_Raccumulate",
					"MPI_File_i*", "MPI_Grequest_start",
				},
			},
		},
	},
	{
		Name:     "PETSc",
		prefixes: []string{"Petsc", "Vec", "Mat", "KSP", "PC", "SNES", "TS", "Tao", "DM", "IS"},
		InPython: "A parallel object that Python only drops stays until all ranks call PETSc.garbage_cleanup().",
		objects: []Object{
			{
				Title: "borrowed PETSc vectors", Release: "DMRestoreLocalVector", InPython: "restoreLocalVec",
				makers: []string{"DMGetLocalVector"},
			},
			{
				Title: "borrowed PETSc vectors", Release: "DMRestoreGlobalVector", InPython: "restoreGlobalVec",
				makers: []string{"DMGetGlobalVector"},
			},
			{
				Title: "arrays of PETSc vectors", Release: "VecDestroyVecs",
				makers: []string{"VecDuplicateVecs"},
			},
			{
				Title: "arrays of PETSc matrices", Release: "MatDestroySubMatrices",
				makers: []string{"MatCreateSubMatrices*"},
			},
			{
				Title: "PETSc scatters", Release: "VecScatterDestroy", InPython: "destroy",
				makers: []string{"VecScatterCreate*"},
			},
			{
				Title: "PETSc vectors", Release: "VecDestroy", InPython: "destroy",
				makers: []string{"VecCreate*", "VecDuplicate", "MatCreateVecs", "DM*Create*Vector"},
			},
			{
				Title: "PETSc null spaces", Release: "MatNullSpaceDestroy", InPython: "destroy",
				makers: []string{"MatNullSpaceCreate*"},
			},
			{
				Title: "PETSc matrices", Release: "MatDestroy", InPython: "destroy",
				makers: []string{
					"MatCreate*", "MatDuplicate", "MatConvert", "MatTranspose", "MatMatMult", "MatMatMatMult",
					"MatMatTransposeMult", "MatTransposeMatMult", "MatPtAP", "MatRARt", "MatProductCreate",
					"MatGetFactor", "DMCreateMatrix", "DMCreateInterpolation",
				},
			},
			{
				Title: "PETSc linear solvers", Release: "KSPDestroy", InPython: "destroy",
				makers: []string{"KSPCreate"},
			},
			{
				Title: "PETSc preconditioners", Release: "PCDestroy", InPython: "destroy",
				makers: []string{"PCCreate"},
			},
			{
				Title: "PETSc nonlinear solvers", Release: "SNESDestroy", InPython: "destroy",
				makers: []string{"SNESCreate"},
			},
			{
				Title: "PETSc time steppers", Release: "TSDestroy", InPython: "destroy",
				makers: []string{"TSCreate"},
			},
			{
				Title: "PETSc optimizers", Release: "TaoDestroy", InPython: "destroy",
				makers: []string{"TaoCreate"},
			},
			{
				Title: "PETSc meshes", Release: "DMDestroy", InPython: "destroy",
				makers: []string{
					"DMCreate", "DMClone", "DMRefine", "DMCoarsen", "DMDACreate*d", "DMStagCreate*d", "DMPlexCreate",
					"DMPlexCreate*Mesh", "DMPlexCreateFrom*",
				},
			},
			{
				Title: "PETSc index sets", Release: "ISDestroy", InPython: "destroy",
				makers: []string{"ISCreate*", "ISDuplicate"},
			},
			{
				Title: "PETSc viewers", Release: "PetscViewerDestroy", InPython: "destroy",
				makers: []string{"PetscViewerCreate", "PetscViewer*Open"},
			},
			{
				Title: "PETSc star forests", Release: "PetscSFDestroy", InPython: "destroy",
				makers: []string{"PetscSFCreate"},
			},
			{
				Title: "PETSc sections", Release: "PetscSectionDestroy", InPython: "destroy",
				makers: []string{"PetscSectionCreate"},
			},
			{
				Title: "PETSc random generators", Release: "PetscRandomDestroy", InPython: "destroy",
				makers: []string{"PetscRandomCreate"},
			},
		},
	},
	{
		Name:      "HDF5",
		prefixes:  []string{"H5"},
		inFortran: func(call string) string { return strings.ToLower(strings.TrimRight(call, "12")) + "_f" },
		objects: []Object{
			{
				Title: "HDF5 dataspaces", Release: "H5Sclose",
				makers: []string{
					"H5Screate*", "H5Scopy", "H5Sdecode", "H5[DA]get_space", "H5Scombine_*",
					"H5Sselect_project_intersection", "H5Ropen_region", "H5Rget_region", "H5Pget_virtual_*space",
				},
			},
			{
				Title: "HDF5 datatypes", Release: "H5Tclose",
				makers: []string{
					"H5Tcreate", "H5Tcopy", "H5Topen[12]", "H5Tdecode*", "H5T*_create", "H5Tarray_create[12]",
					"H5[DA]get_type", "H5Tget_native_type", "H5Tget_member_type", "H5Tget_super",
				},
			},
			{
				Title: "HDF5 property lists", Release: "H5Pclose",
				makers: []string{"H5Pcreate", "H5Pcopy", "H5Pdecode", "H5?get_*_plist"},
			},
			{
				Title: "HDF5 files", Release: "H5Fclose",
				makers: []string{"H5Fcreate*", "H5Fopen*", "H5Freopen*", "H5Iget_file_id"},
			},
			{
				Title: "HDF5 groups", Release: "H5Gclose",
				makers: []string{"H5Gcreate*", "H5Gopen*"},
				others: []string{"H5Oclose"},
			},
			{
				Title: "HDF5 datasets", Release: "H5Dclose",
				makers: []string{"H5Dcreate*", "H5Dopen*"},
				others: []string{"H5Oclose"},
			},
			{
				Title: "HDF5 attributes", Release: "H5Aclose",
				makers: []string{"H5Acreate*", "H5Aopen*", "H5Ropen_attr*"},
			},
			{
				Title: "HDF5 objects", Release: "H5Oclose",
				makers: []string{"H5Oopen*", "H5Ropen_object*", "H5Rdereference*"},
				others: []string{"H5Dclose", "H5Gclose"},
			},
		},
	},
	{
		Name:       "netCDF",
		prefixes:   []string{"nc_"},
		IsComplete: true,
		inFortran:  func(call string) string { return "nf90_" + strings.TrimPrefix(call, "nc_") },
		objects: []Object{
			{
				Title: "netCDF files", Release: "nc_close",
				makers: []string{"nc_open*", "nc_create*"},
				others: []string{"nc_abort", "nc_close_memio"},
			},
			{
				Title: "netCDF strings", Release: "nc_free_string",
				makers: []string{"nc_get_*_string"},
			},
		},
	},
	{
		Name:     "NCCL",
		prefixes: []string{"nccl"},
		objects: []Object{
			{
				Title: "NCCL communicators", Release: "ncclCommDestroy",
				makers: []string{"ncclCommInit*", "ncclCommSplit", "ncclCommShrink"},
				others: []string{"ncclCommAbort"},
			},
			{
				Title: "NCCL registrations", Release: "ncclCommDeregister",
				makers: []string{"ncclCommRegister"},
			},
			{
				Title: "NCCL windows", Release: "ncclCommWindowDeregister",
				makers: []string{"ncclCommWindowRegister"},
			},
			{
				Title: "NCCL buffers", Release: "ncclMemFree",
				makers: []string{"ncclMemAlloc"},
			},
			{
				Title: "NCCL operators", Release: "ncclRedOpDestroy",
				makers: []string{"ncclRedOpCreate*"},
			},
		},
	},
	{
		Name:     "UCX",
		prefixes: []string{"ucp_"},
		objects: []Object{
			{
				Title: "UCX contexts", Release: "ucp_cleanup",
				makers: []string{"ucp_init*"},
			},
			{
				Title: "UCX configurations", Release: "ucp_config_release",
				makers: []string{"ucp_config_read"},
			},
			{
				Title: "UCX workers", Release: "ucp_worker_destroy",
				makers: []string{"ucp_worker_create"},
			},
			{
				Title: "UCX addresses", Release: "ucp_worker_release_address",
				makers: []string{"ucp_worker_get_address"},
			},
			{
				Title: "UCX listeners", Release: "ucp_listener_destroy",
				makers: []string{"ucp_listener_create"},
			},
			{
				Title: "UCX endpoints", Release: "ucp_ep_close_nbx",
				makers: []string{"ucp_ep_create"},
				others: []string{"ucp_ep_close_nb", "ucp_ep_destroy"},
			},
			{
				Title: "UCX mappings", Release: "ucp_mem_unmap",
				makers: []string{"ucp_mem_map"},
			},
			{
				Title: "packed UCX keys", Release: "ucp_rkey_buffer_release",
				makers: []string{"ucp_rkey_pack"},
			},
			{
				Title: "remote UCX keys", Release: "ucp_rkey_destroy",
				makers: []string{"ucp_ep_rkey_unpack"},
			},
			{
				Title: "UCX requests", Release: "ucp_request_free", IsRequest: true,
				makers: []string{"ucp_*_nb", "ucp_*_nbx"},
			},
		},
	},
	{
		Name:     "libfabric",
		prefixes: []string{"fi_"},
		objects: []Object{
			{
				Title: "lists of libfabric's providers", Release: "fi_freeinfo",
				makers: []string{"fi_getinfo", "fi_dupinfo", "fi_allocinfo"},
			},
			{
				Title: "libfabric regions", Release: "fi_close",
				makers: []string{"fi_mr_reg*"},
			},
			{
				Title: "libfabric endpoints", Release: "fi_close",
				makers: []string{
					"fi_endpoint*", "fi_passive_ep", "fi_scalable_ep", "fi_?x_context", "fi_s?x_context",
				},
			},
			{
				Title: "libfabric objects", Release: "fi_close",
				makers: []string{"fi_fabric", "fi_domain*", "fi_??_open", "fi_cntr_open"},
			},
		},
	},
	{
		Name:     "cuBLAS",
		prefixes: []string{"cublas"},
		objects: []Object{
			{
				Title: "cuBLAS handles", Release: "cublasDestroy",
				makers: []string{"cublasCreate*"},
			},
			{
				Title: "cuBLASLt handles", Release: "cublasLtDestroy",
				makers: []string{"cublasLtCreate"},
			},
			{
				Title: "cuBLASLt descriptors", Release: "cublasLtMatmulDescDestroy",
				makers: []string{"cublasLtMatmulDescCreate"},
			},
			{
				Title: "cuBLASLt layouts", Release: "cublasLtMatrixLayoutDestroy",
				makers: []string{"cublasLtMatrixLayoutCreate"},
			},
			{
				Title: "cuBLASLt preferences", Release: "cublasLtMatmulPreferenceDestroy",
				makers: []string{"cublasLtMatmulPreferenceCreate"},
			},
		},
	},
	{
		Name:     "cuFFT",
		prefixes: []string{"cufft"},
		objects: []Object{
			{
				Title: "cuFFT plans", Release: "cufftDestroy",
				makers: []string{"cufftPlan*", "cufftCreate", "cufftMakePlan*", "cufftXtMakePlan*"},
			},
		},
	},
	{
		Name:     "cuDNN",
		prefixes: []string{"cudnn"},
		objects: []Object{
			{
				Title: "cuDNN handles", Release: "cudnnDestroy",
				makers: []string{"cudnnCreate"},
			},
			{
				Title: "cuDNN descriptors", Release: "cudnnBackendDestroyDescriptor",
				makers: []string{"cudnnBackendCreateDescriptor"},
			},
			{
				Title: "cuDNN tensor descriptors", Release: "cudnnDestroyTensorDescriptor",
				makers: []string{"cudnnCreateTensorDescriptor"},
			},
			{
				Title: "cuDNN filter descriptors", Release: "cudnnDestroyFilterDescriptor",
				makers: []string{"cudnnCreateFilterDescriptor"},
			},
			{
				Title: "cuDNN convolution descriptors", Release: "cudnnDestroyConvolutionDescriptor",
				makers: []string{"cudnnCreateConvolutionDescriptor"},
			},
			{
				Title: "cuDNN pooling descriptors", Release: "cudnnDestroyPoolingDescriptor",
				makers: []string{"cudnnCreatePoolingDescriptor"},
			},
			{
				Title: "cuDNN activation descriptors", Release: "cudnnDestroyActivationDescriptor",
				makers: []string{"cudnnCreateActivationDescriptor"},
			},
			{
				Title: "cuDNN dropout descriptors", Release: "cudnnDestroyDropoutDescriptor",
				makers: []string{"cudnnCreateDropoutDescriptor"},
			},
			{
				Title: "cuDNN RNN descriptors", Release: "cudnnDestroyRNNDescriptor",
				makers: []string{"cudnnCreateRNNDescriptor"},
			},
		},
	},
	{
		Name: "CUDA",
		prefixes: []string{
			"cudaMalloc", "cudaFree", "cudaHost", "cudaIpc", "cudaStream", "cudaEvent", "cudaGraph",
			"cuMem", "cuIpc", "cuStream", "cuEvent", "cuGraph", "cuModule", "cuCtx",
		},
		objects: []Object{
			{
				Title: "pinned buffers", Release: "cudaFreeHost",
				makers: []string{"cudaMallocHost", "cudaHostAlloc"},
			},
			{
				Title: "pinned buffers", Release: "cuMemFreeHost",
				makers: []string{"cuMemAllocHost*", "cuMemHostAlloc"},
			},
			{
				Title: "pinned buffers", Release: "cudaHostUnregister",
				makers: []string{"cudaHostRegister"},
			},
			{
				Title: "pinned buffers", Release: "cuMemHostUnregister",
				makers: []string{"cuMemHostRegister*"},
			},
			{
				Title: "CUDA arrays", Release: "cudaFreeArray",
				makers: []string{"cudaMallocArray", "cudaMalloc3DArray"},
			},
			{
				Title: "CUDA buffers", Release: "cudaFreeAsync",
				makers: []string{"cudaMalloc*Async*"},
			},
			{
				Title: "CUDA buffers", Release: "cuMemFreeAsync",
				makers: []string{"cuMemAlloc*Async*"},
			},
			{
				Title: "CUDA buffers", Release: "cudaFree",
				makers: []string{"cudaMalloc", "cudaMallocManaged", "cudaMallocPitch", "cudaMalloc3D"},
			},
			{
				Title: "CUDA buffers", Release: "cuMemFree",
				makers: []string{"cuMemAlloc*"},
			},
			{
				Title: "CUDA IPC handles", Release: "cudaIpcCloseMemHandle",
				makers: []string{"cudaIpcOpenMemHandle"},
			},
			{
				Title: "CUDA IPC handles", Release: "cuIpcCloseMemHandle",
				makers: []string{"cuIpcOpenMemHandle*"},
			},
			{
				Title: "CUDA streams", Release: "cudaStreamDestroy",
				makers: []string{"cudaStreamCreate*"},
			},
			{
				Title: "CUDA streams", Release: "cuStreamDestroy",
				makers: []string{"cuStreamCreate*"},
			},
			{
				Title: "CUDA events", Release: "cudaEventDestroy",
				makers: []string{"cudaEventCreate*"},
			},
			{
				Title: "CUDA events", Release: "cuEventDestroy",
				makers: []string{"cuEventCreate"},
			},
			{
				Title: "CUDA graphs", Release: "cudaGraphDestroy",
				makers: []string{
					"cudaGraphCreate", "cudaGraphClone", "cudaStreamBeginCapture", "cudaStreamEndCapture",
				},
			},
			{
				Title: "CUDA graphs", Release: "cuGraphDestroy",
				makers: []string{"cuGraphCreate", "cuGraphClone", "cuStreamBeginCapture*", "cuStreamEndCapture*"},
			},
			{
				Title: "executable CUDA graphs", Release: "cudaGraphExecDestroy",
				makers: []string{"cudaGraphInstantiate*"},
			},
			{
				Title: "executable CUDA graphs", Release: "cuGraphExecDestroy",
				makers: []string{"cuGraphInstantiate*"},
			},
			{
				Title: "CUDA modules", Release: "cuModuleUnload",
				makers: []string{"cuModuleLoad*"},
			},
			{
				Title: "CUDA contexts", Release: "cuCtxDestroy",
				makers: []string{"cuCtxCreate*"},
			},
		},
	},
	{
		Name:     "verbs",
		prefixes: []string{"ibv_", "rdma_", "mlx5dv_"},
		objects: []Object{
			{
				Title: "RDMA registrations", Release: "ibv_dereg_mr",
				makers: []string{"ibv_reg_*mr*"},
			},
			{
				Title: "queue pairs", Release: "ibv_destroy_qp",
				makers: []string{"ibv_create_qp*", "mlx5dv_create_qp"},
			},
			{
				Title: "completion queues", Release: "ibv_destroy_cq",
				makers: []string{"ibv_create_cq*", "mlx5dv_create_cq"},
			},
			{
				Title: "shared receive queues", Release: "ibv_destroy_srq",
				makers: []string{"ibv_create_srq*"},
			},
			{
				Title: "address handles", Release: "ibv_destroy_ah",
				makers: []string{"ibv_create_ah*"},
			},
			{
				Title: "memory windows", Release: "ibv_dealloc_mw",
				makers: []string{"ibv_alloc_mw"},
			},
			{
				Title: "protection domains", Release: "ibv_dealloc_pd",
				makers: []string{"ibv_alloc_pd"},
			},
			{
				Title: "device contexts", Release: "ibv_close_device",
				makers: []string{"ibv_open_device", "mlx5dv_open_device"},
			},
			{
				Title: "completion channels", Release: "ibv_destroy_comp_channel",
				makers: []string{"ibv_create_comp_channel"},
			},
			{
				Title: "queue pairs", Release: "rdma_destroy_qp",
				makers: []string{"rdma_create_qp*"},
			},
			{
				Title: "endpoints", Release: "rdma_destroy_ep",
				makers: []string{"rdma_create_ep", "rdma_get_request"},
			},
			{
				Title: "connection identifiers", Release: "rdma_destroy_id",
				makers: []string{"rdma_create_id"},
			},
			{
				Title: "event channels", Release: "rdma_destroy_event_channel",
				makers: []string{"rdma_create_event_channel"},
			},
			{
				Title: "lists of devices", Release: "ibv_free_device_list",
				makers: []string{"ibv_get_device_list"},
			},
		},
	},
	{
		Name:     "FFTW",
		prefixes: []string{"fftw_", "fftwf_"},
		objects: []Object{
			{
				Title: "FFTW plans", Release: "fftw_destroy_plan",
				makers: []string{"fftw_plan_*"},
			},
			{
				Title: "FFTW plans", Release: "fftwf_destroy_plan",
				makers: []string{"fftwf_plan_*"},
			},
		},
	},
}
