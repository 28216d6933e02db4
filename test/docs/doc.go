// Package docs has only tests. They check that the links in README.md and
// docs/ resolve, and that the pages that source files name exist.
package docs
