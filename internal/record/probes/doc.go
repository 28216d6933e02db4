// Package probes is the table of probed functions: where their arguments are, and what a call of
// each means. The BPF programs and the decoder know no function by name, so to support another
// allocator is to add its rows.
//
// # Adding an allocator
//
// Say that libpool hands out pinned buffers:
//
//	int  pool_alloc(struct pool *pool, size_t size, void **buffer); // returns 0 or an error
//	void pool_free(struct pool *pool, void *buffer);
//
// Put its rows in a file of their own, as gdrcopy.go does:
//
//	var pool = library{
//		name: "libpool",
//		rows: []Probe{
//			{
//				Symbol: "pool_alloc", Op: trace.OpAcquire, Kind: trace.KindCUDAPinned, Result: Status,
//				Fields: Fields{Handle: out(2), Address: out(2), Length: arg(1)},
//			},
//			{
//				Symbol: "pool_free", Op: trace.OpRelease, Kind: trace.KindCUDAPinned, Result: Void,
//				Fields: Fields{Handle: arg(1)},
//			},
//		},
//	}
//
// An object lives from the call that acquires it to the one that releases the same Handle. Add the
// library to [Table], and run this package's tests: TestEveryRowIsValid says what a row lacks. A
// new kind of memory needs a row in internal/trace/kind.go too.
//
// A field is read from one of these. Arguments count from 0, and only the first six can be named.
//
//	arg(1)                    the second argument
//	arg(1).as32()             the same, if it is an int: the rest of its register is undefined
//	arg(1).at(16)             the member at offset 16 of the struct that it points to
//	arg(1).at(16).atReturn()  the same, read as the call returns and not as it starts
//	out(1)                    what the call stores through it
//	result                    what the function returns; result.at(16) is a member of that
//
// Where a call's meaning depends on its arguments, give the row a Refine function.
//
// # From rows to breakpoints
//
// [Resolve] finds the rows' functions in an ELF file, and [Plans] chooses the instructions to probe
// in each. [Probe.Decode] turns what was read in a call into a [trace.Event].
package probes
