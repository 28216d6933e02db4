// Package corpus draws jobs whose truth is known, writes their traces and
// scores the analyzer on them. docs/reference/accuracy.md gives the method.
//
// A case is made in three steps. A plan has the lifetimes of one site's objects. A family turns those into
// the calls of one fault, or of its healthy twin. The script of those calls is then recorded as a tracer would.
//
// A case follows from its seed and number alone, so any change in the order of the random draws changes all scores.
package corpus
