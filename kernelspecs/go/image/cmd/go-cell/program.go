package main

import (
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"
)

// A program is the session's package with one more cell in it.
type program struct {
	session session
	cell    *cell

	declarations []*unit
	// earlier has the variables that the cell finds, and declared those that it declares.
	earlier, declared map[string]*unit
	// latest has the same variables as earlier, for the functions that refer to them.
	latest map[string]*unit
	body   *unit
	// unnameable has the variables of the cell whose types cannot be written down.
	unnameable map[string]string
	// retired has the variables whose types this cell replaces.
	retired []string
	// droppedMethods belonged to types that this cell declares again without them.
	droppedMethods []string

	// The rest is from the last run of the checker.
	units    []*unit
	pkg      *types.Package
	info     *types.Info
	errors   map[*unit][]types.Error
	unitOf   map[types.Object]*unit
	hashes   *hasher
	embedded map[types.Object]types.Object
}

// newProgram drops from the session what the cell declares again. A type takes its methods along.
func newProgram(earlier session, c *cell) *program {
	earlier.Imports, earlier.DotImports = c.imports.Imports, c.imports.DotImports
	p := &program{
		session: earlier, cell: c,
		earlier: map[string]*unit{}, declared: map[string]*unit{}, latest: map[string]*unit{},
		unnameable: map[string]string{},
	}
	replaced := slices.Clone(c.importedNames)
	for _, u := range c.declarations {
		replaced = append(replaced, u.names...)
	}
	for name, record := range earlier.Variables {
		if !slices.Contains(replaced, name) {
			p.setEarlier(name, record)
		}
	}
	replaced = append(replaced, c.varNames...)
	for _, text := range earlier.Declarations {
		u := mustParse(text)
		if rest := without(u, replaced); rest != nil {
			p.declarations = append(p.declarations, rest)
		} else if u.kind == method && !slices.Contains(replaced, u.names[0]) {
			p.droppedMethods = append(p.droppedMethods, u.names[0])
		}
	}
	p.declarations = append(p.declarations, c.declarations...)
	p.parseBody()
	return p
}

// without gives what is left of a declaration when these names are declared again.
func without(u *unit, names []string) *unit {
	if u.kind == constants {
		var edits []edit
		for _, ident := range u.declaredIdents() {
			if slices.Contains(names, ident.Name) {
				edits = append(edits, u.rename(ident, "_"))
			}
		}
		u = u.rewritten(edits, nil)
	}
	if len(u.names) == 0 || slices.Contains(names, u.name()) || slices.Contains(names, u.names[0]) {
		return nil
	}
	return u
}

func (p *program) setEarlier(name string, record variable) {
	p.earlier[name] = newVariableUnit(name, earlierSuffix, record)
	p.latest[name] = newVariableUnit(name, latestSuffix, record)
}

// parseBody makes the statements a block within a function. Around the block stands a local variable
// for each earlier variable, so the statements may use it first and then declare the name again.
func (p *program) parseBody() {
	text := "func _() {"
	for _, word := range words(p.cell.body) {
		if p.earlier[word] != nil {
			text += "var " + word + " = " + word + earlierSuffix + ";"
		}
	}
	body, err := parseUnit(declaration{text + "{" + p.cell.body + "\n}}", generatedFile, 1}, p.cell.imports)
	if err != nil {
		panic(err)
	}
	body.kind, body.File = statements, p.cell.file
	p.body = body
}

// block gives the declarations that stand for earlier variables, and the cell's statements.
func (p *program) block() ([]ast.Stmt, *ast.BlockStmt) {
	all := p.body.function().Body.List
	return all[:len(all)-1], all[len(all)-1].(*ast.BlockStmt)
}

// newVariables gives the variables that the cell's top-level statements declare.
func (p *program) newVariables() (found []*types.Var) {
	_, block := p.block()
	scope := p.info.Scopes[block]
	for _, name := range scope.Names() {
		if object, isVariable := scope.Lookup(name).(*types.Var); isVariable {
			found = append(found, object)
		}
	}
	return found
}

// runChecker checks every unit that has not failed, and notes which unit each object stands for.
func (p *program) runChecker() {
	p.units = slices.DeleteFunc(slices.Clone(p.declarations), func(u *unit) bool { return u.failure != "" })
	latest := maps.Clone(p.latest)
	maps.Copy(latest, p.declared)
	var variableTypes strings.Builder
	for _, group := range []map[string]*unit{p.earlier, latest} {
		for _, name := range slices.Sorted(maps.Keys(group)) {
			p.units = append(p.units, group[name])
			variableTypes.WriteString(group[name].variable.Type + "\n")
		}
	}
	for _, source := range p.session.linkedClosure(variableTypes.String()) {
		u := mustParse(declaration{source, generatedFile, 1})
		u.kind = linkedUnit
		p.units = append(p.units, u)
	}
	p.units = append(p.units, p.body)

	var parsed []*ast.File
	byFile := map[*token.File]*unit{}
	for _, u := range p.units {
		parsed = append(parsed, u.file)
		byFile[files.File(u.file.FileStart)] = u
	}
	p.errors = map[*unit][]types.Error{}
	p.info = &types.Info{
		Types: map[ast.Expr]types.TypeAndValue{}, Scopes: map[ast.Node]*types.Scope{},
		Defs: map[*ast.Ident]types.Object{}, Uses: map[*ast.Ident]types.Object{},
	}
	config := types.Config{Importer: packages, Error: func(err error) {
		found := err.(types.Error)
		u := byFile[files.File(found.Pos)]
		p.errors[u] = append(p.errors[u], found)
	}}
	p.pkg, _ = config.Check("main", files, parsed, p.info)
	p.mapObjects(byFile)
	p.hashes = newHasher(p)
}

func (p *program) mapObjects(byFile map[*token.File]*unit) {
	p.unitOf, p.embedded = map[types.Object]*unit{}, map[types.Object]types.Object{}
	for _, name := range p.pkg.Scope().Names() {
		object := p.pkg.Scope().Lookup(name)
		p.unitOf[object] = byFile[files.File(object.Pos())]
	}
	standIns, _ := p.block()
	for _, statement := range standIns {
		for ident := range identsIn(statement) {
			if object := p.info.Defs[ident]; object != nil {
				p.unitOf[object] = p.earlier[ident.Name]
			}
		}
	}
	for _, object := range p.newVariables() {
		p.unitOf[object] = p.declared[object.Name()]
	}
	for ident, object := range p.info.Defs {
		if field, isVariable := object.(*types.Var); isVariable && field.Embedded() {
			p.embedded[field] = p.info.Uses[ident]
		}
	}
}

// ownerOf gives the type that a method is declared on, or nil if that is no type of the session.
func (p *program) ownerOf(u *unit) *unit {
	object, _ := p.info.Defs[u.function().Name].(*types.Func)
	if object == nil || object.Signature().Recv() == nil {
		return nil
	}
	receiver := types.Unalias(object.Signature().Recv().Type())
	if pointer, isPointer := receiver.(*types.Pointer); isPointer {
		receiver = types.Unalias(pointer.Elem())
	}
	if named, isNamed := receiver.(*types.Named); isNamed {
		return p.unitOf[named.Obj()]
	}
	return nil
}

// shown writes a type for people.
func (p *program) shown(kind types.Type) string {
	return readable(types.TypeString(kind, func(pkg *types.Package) string {
		if pkg == p.pkg {
			return ""
		}
		return pkg.Name()
	}))
}
