// Package damage has only tests. They give damaged and outsized input to
// everything that reads a trace or a file of the traced user's.
package damage
