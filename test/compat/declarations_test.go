package compat

import (
	"fmt"
	"go/format"
	"go/types"
	"maps"
	"slices"
	"strings"
	"testing"
)

// declarations returns a package's exported names as Go source with no function bodies.
//
// An alias of an internal type is written as if the package had defined the type. Users see no
// difference, and apidiff does not look into the types of other packages.
func declarations(t *testing.T, pkg *types.Package) string {
	t.Helper()
	w := &declarationWriter{pkg: pkg, imports: map[string]bool{}}
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			w.writeObject(object)
		}
	}
	source := fmt.Appendf(nil, "package %s\n\n", pkg.Name())
	for _, path := range slices.Sorted(maps.Keys(w.imports)) {
		source = fmt.Appendf(source, "import %q\n", path)
	}
	source = append(source, w.body.String()...)
	formatted, err := format.Source(source)
	if err != nil {
		t.Fatalf("%v in\n%s", err, source)
	}
	return string(formatted)
}

type declarationWriter struct {
	pkg     *types.Package
	imports map[string]bool
	body    strings.Builder
}

func (w *declarationWriter) printf(format string, args ...any) { fmt.Fprintf(&w.body, format, args...) }

func (w *declarationWriter) isOwn(pkg *types.Package) bool {
	return pkg == w.pkg || strings.Contains(pkg.Path(), "/internal/")
}

func (w *declarationWriter) typeString(typ types.Type) string {
	return types.TypeString(typ, func(pkg *types.Package) string {
		if w.isOwn(pkg) {
			return ""
		}
		w.imports[pkg.Path()] = true
		return pkg.Name()
	})
}

func (w *declarationWriter) signature(function *types.Func) string {
	return function.Name() + strings.TrimPrefix(w.typeString(function.Type()), "func")
}

func (w *declarationWriter) writeObject(object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		typ := w.typeString(object.Type())
		if strings.HasPrefix(typ, "untyped ") {
			typ = ""
		}
		w.printf("\nconst %s %s = %s\n", object.Name(), typ, object.Val().ExactString())
	case *types.Var:
		w.printf("\nvar %s %s\n", object.Name(), w.typeString(object.Type()))
	case *types.Func:
		w.printf("\nfunc %s\n", w.signature(object))
	case *types.TypeName:
		w.writeType(object.Name(), types.Unalias(object.Type()))
	}
}

func (w *declarationWriter) writeType(name string, typ types.Type) {
	named, isNamed := typ.(*types.Named)
	if !isNamed || !w.isOwn(named.Obj().Pkg()) {
		w.printf("\ntype %s = %s\n", name, w.typeString(typ))
		return
	}
	if fields, isStruct := named.Underlying().(*types.Struct); isStruct {
		w.writeStruct(name, fields)
	} else {
		w.printf("\ntype %s %s\n", name, w.typeString(named.Underlying()))
	}
	for method := range named.Methods() {
		if !method.Exported() {
			continue
		}
		receiver := name
		if _, isPointer := method.Signature().Recv().Type().(*types.Pointer); isPointer {
			receiver = "*" + name
		}
		w.printf("\nfunc (%s) %s\n", receiver, w.signature(method))
	}
}

// writeStruct keeps of the unexported fields only whether they let the struct be compared.
func (w *declarationWriter) writeStruct(name string, fields *types.Struct) {
	w.printf("\ntype %s struct {\n", name)
	hidesIncomparable := false
	for field := range fields.Fields() {
		switch {
		case !field.Exported():
			hidesIncomparable = hidesIncomparable || !types.Comparable(field.Type())
		case field.Embedded():
			w.printf("%s\n", w.typeString(field.Type()))
		default:
			w.printf("%s %s\n", field.Name(), w.typeString(field.Type()))
		}
	}
	if hidesIncomparable {
		w.printf("_ func()\n")
	}
	w.printf("}\n")
}
