// Package ledger replays the records of one trace into what each process holds. Its size follows
// the live objects and the sites, not the events. The recorder and the analysis share it, so
// that they agree on what is live. Nothing in it is safe for concurrent use, not even reading,
// as lookups update caches.
//
// A [Ledger] has a [Process] for each program image. That has an [Account] for each kind of
// memory, with the live objects and a [Site] for each stack that acquired some.
//
// To follow an event, start at [Ledger.ApplyEvent], and go on to acquire.go and release.go. That
// is all there is to a kind of plain objects. The traits in a kind's row (see [trace.KindInfo])
// bring in the rest:
//
//	backing.go      objects that pin or export other memory, and what happens when that is freed
//	references.go   SharedByHandle: counted references, and exports.go for other processes' imports
//	vmm.go          MappedSeparately
//	descriptors.go  HeldByDescriptors, and exports as descriptors
//	contexts.go     EndsWithContext, and devices.go for the devices of other interfaces
//
// What is peculiar to one kind is in a file of its own: host.go, regions.go and dmabuf.go.
package ledger
