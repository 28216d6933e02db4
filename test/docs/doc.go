// Package docs has only tests. They check that the links in README.md and
// docs/ resolve, that the pages that source files name exist, and that the
// reference has every kind and rule.
package docs
