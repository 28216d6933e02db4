package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/test/testenv"
)

var (
	fencedCode = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	link       = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.+)$`)
	// GitHub drops these characters from a heading to make its anchor.
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
	// A path that starts at docs/, and so is no part of a URL or of a longer path.
	docsPath = regexp.MustCompile(`(?:^|[^\w/.-])(docs/[\w/-]+\.\w+)`)
)

// skippedFolders hold no source of the project. This package's own names pages that are missing on purpose.
var skippedFolders = []string{".git", "build", "shared", "test/docs"}

func TestLinksResolve(t *testing.T) {
	for _, problem := range brokenLinks(t, os.DirFS(testenv.Root())) {
		t.Error(problem)
	}
}

func TestPagesNamedInSourceExist(t *testing.T) {
	for _, problem := range missingPages(t, os.DirFS(testenv.Root())) {
		t.Error(problem)
	}
}

func TestFaultsAreFound(t *testing.T) {
	tree := fstest.MapFS{
		"README.md": {Data: []byte("[a](docs/a.md#with---heap) [b](docs/b.md) [c](https://example.com) `x[0](y)`")},
		"docs/a.md": {Data: []byte("# With `--heap`\n```\n# code\n```\n[a](#code) [b](../README.md)")},
		"main.go":   {Data: []byte("// See docs/a.md, docs/b.md and https://example.com/docs/c.md.")},
	}
	want := []string{
		"README.md links to docs/b.md: no such file",
		"docs/a.md links to #code: no such heading",
		"main.go names docs/b.md: no such file",
	}
	got := slices.Concat(brokenLinks(t, tree), missingPages(t, tree))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("wanted (-) and found (+) differ:\n%s", diff)
	}
}

// brokenLinks describes each relative link in a page whose file or heading does not exist.
func brokenLinks(t *testing.T, tree fs.FS) []string {
	var problems []string
	for _, page := range files(t, tree) {
		if !isPage(page) {
			continue
		}
		text := inlineCode.ReplaceAllString(prose(t, tree, page), "")
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := match[1]
			fault := linkFault(t, tree, page, target)
			if fault != "" {
				problems = append(problems, fmt.Sprintf("%s links to %s: %s", page, target, fault))
			}
		}
	}
	return problems
}

// linkFault says what is wrong with a link in a page, or returns "".
func linkFault(t *testing.T, tree fs.FS, page, target string) string {
	if strings.Contains(target, "://") {
		return ""
	}
	relative, anchor, hasAnchor := strings.Cut(target, "#")
	file := page
	if relative != "" {
		file = path.Join(path.Dir(page), relative)
	}
	if !exists(tree, file) {
		return "no such file"
	}
	if hasAnchor && !slices.Contains(anchors(prose(t, tree, file)), anchor) {
		return "no such heading"
	}
	return ""
}

// missingPages describes each path under docs/ that a source file names and that does not exist.
func missingPages(t *testing.T, tree fs.FS) []string {
	var problems []string
	for _, file := range files(t, tree) {
		if isPage(file) {
			continue
		}
		text := read(t, tree, file)
		isBinary := strings.Contains(text, "\x00")
		if isBinary || !strings.Contains(text, "docs/") {
			continue
		}
		for _, match := range docsPath.FindAllStringSubmatch(text, -1) {
			if !exists(tree, match[1]) {
				problems = append(problems, fmt.Sprintf("%s names %s: no such file", file, match[1]))
			}
		}
	}
	return problems
}

// anchors returns the anchor that GitHub gives each heading of a page.
func anchors(text string) []string {
	var all []string
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		title := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		all = append(all, strings.ReplaceAll(title, " ", "-"))
	}
	return all
}

func isPage(file string) bool {
	underDocs := strings.HasPrefix(file, "docs/") && path.Ext(file) == ".md"
	return underDocs || file == "README.md"
}

// files lists the tree's regular files, in lexical order.
func files(t *testing.T, tree fs.FS) []string {
	t.Helper()
	var all []string
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains(skippedFolders, name) {
			return fs.SkipDir
		}
		if entry.Type().IsRegular() {
			all = append(all, name)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// prose returns a page without its code blocks.
func prose(t *testing.T, tree fs.FS, page string) string {
	t.Helper()
	return fencedCode.ReplaceAllString(read(t, tree, page), "")
}

func read(t *testing.T, tree fs.FS, file string) string {
	t.Helper()
	data, err := fs.ReadFile(tree, file)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func exists(tree fs.FS, file string) bool {
	_, err := fs.Stat(tree, file)
	return err == nil
}
