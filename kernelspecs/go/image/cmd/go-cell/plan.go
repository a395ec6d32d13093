package main

import (
	"fmt"
	"go/ast"
	"maps"
	"slices"
	"strings"
)

const maxNamed = 5

// plan gives the session that follows the cell, and the source of the cell's library.
// Precondition: check found no problem.
func (p *program) plan(newTypes bool) (*plan, string) {
	if newTypes {
		p.saltChangedTypes()
	}
	planned := &plan{Session: &p.session, Touched: p.touched(), Warnings: p.warnings()}
	p.recordTypes(planned)
	p.recordCaptures()
	bodies, installs := p.link()
	p.session.Variables, planned.Declares = p.records(p.earlier), p.records(p.declared)
	p.recordDeclarations()

	statements, hidesValue := p.statements()
	planned.HidesValue = hidesValue
	entry := "main" + markerOf(p.cell.file)
	code := fmt.Sprintf("func init() { %s.Loaded(%s) }\n%s\nfunc %s() {\n%s%s}\n", alias(livePackage), entry, bodies, entry, installs, statements)
	code = lineDirective(generatedFile, 1) + strings.Join(p.session.linkedClosure(code), "") + code
	planned.Libraries = standard.sharedFilesOf(append(standard.aliasedIn(code), p.cell.imported...))
	return planned, "package main\n" + importAliases(code) + code
}

// link records the source of every symbol. It gives the bodies that are not in their slots yet, and
// the statements that put them there.
func (p *program) link() (bodies, installs string) {
	for _, u := range p.units {
		if u.kind > variableUnit || u.kind == method || len(u.names) == 0 {
			continue
		}
		source := ""
		for _, member := range append([]*unit{u}, p.hashes.methods[u]...) {
			r := p.render(member)
			source += r.linked()
			if !p.hasSlot(member) {
				continue
			}
			if name, body := r.body(); p.session.Installed[p.slot(member)] != name {
				p.session.Installed[p.slot(member)] = name
				bodies += body
				installs += p.slot(member) + " = " + name + "\n"
			}
		}
		p.session.Linked[p.hashes.marker(u)] = source
	}
	return bodies, installs
}

func (p *program) records(variables map[string]*unit) map[string]variable {
	records := map[string]variable{}
	for name, u := range variables {
		record := *u.variable
		record.LinkedType, record.Marker = p.render(u).text(u.variableType()), p.hashes.marker(u)
		record.Shown = p.shown(p.info.TypeOf(u.variableType()))
		records[name] = record
	}
	for name := range p.unnameable {
		delete(records, name)
	}
	return records
}

func (p *program) recordDeclarations() {
	p.session.Declarations, p.session.Names = []declaration{}, map[string]string{}
	for _, u := range p.declarations {
		stored := u.declaration
		if u.isNew {
			stored.Text = p.portable(u, u.node)
		}
		p.session.Declarations = append(p.session.Declarations, stored)
		if u.failure == "" && u.File != generatedFile && (u.kind == function || u.kind == constants) {
			for _, name := range u.names {
				p.session.Names[name] = p.shown(p.pkg.Scope().Lookup(name).Type())
			}
		}
	}
}

// changedTypes gives the types that have the same layout but other methods.
func (p *program) changedTypes() (changed []*unit) {
	for _, u := range p.units {
		record := p.session.Types[u.name()]
		if u.kind == typeDeclaration && record != nil {
			if record.Layout == p.hashes.hash(u, layout) && record.Marker != p.hashes.marker(u) {
				changed = append(changed, u)
			}
		}
	}
	return changed
}

// saltChangedTypes gives a new layout to those that the cell declares, which retires their variables.
func (p *program) saltChangedTypes() {
	for _, u := range p.changedTypes() {
		if u.isNew {
			p.session.Types[u.name()].Salt = p.cell.file
		}
	}
	p.check()
}

func (p *program) recordTypes(planned *plan) {
	for _, u := range p.changedTypes() {
		planned.ChangedTypes = append(planned.ChangedTypes, u.name())
		planned.Suspects = slices.AppendSeq(planned.Suspects, maps.Keys(p.session.Types[u.name()].UsedWith))
	}
	used := p.hashes.reach(p.body, everything)
	usedWith := map[string]bool{}
	for _, u := range slices.Concat(used, slices.Collect(maps.Values(p.declared))) {
		if u.kind == variableUnit {
			usedWith[u.name()] = true
		} else {
			usedWith[u.File] = true
		}
	}
	for _, u := range p.units {
		if u.kind != typeDeclaration {
			continue
		}
		record := p.session.Types[u.name()]
		if record == nil {
			record = &typeRecord{}
			p.session.Types[u.name()] = record
		}
		if record.Layout != p.hashes.hash(u, layout) {
			record.Layout, record.UsedWith = p.hashes.hash(u, layout), map[string]bool{}
		}
		record.Marker = p.hashes.marker(u)
		if slices.Contains(used, u) {
			maps.Copy(record.UsedWith, usedWith)
		}
	}
}

// recordCaptures notes the variables that code may still refer to after this cell.
func (p *program) recordCaptures() {
	for _, u := range p.units {
		for node := range ast.Preorder(u.node) {
			if _, isClosure := node.(*ast.FuncLit); !isClosure && (node != u.node || u == p.body) {
				continue
			}
			for ident := range identsIn(node) {
				if used := p.unitOf[p.info.Uses[ident]]; used != nil && used.kind == variableUnit {
					p.session.Captured[p.slot(used)] = true
				}
			}
		}
	}
}

func (p *program) warnings() (found []string) {
	warn := func(sentence string, names []string) {
		if len(names) > maxNamed {
			names = append(names[:maxNamed:maxNamed], "and more")
		}
		if len(names) > 0 {
			found = append(found, sentence+": "+strings.Join(names, ", ")+".")
		}
	}
	retired := slices.DeleteFunc(slices.Clone(p.retired), func(name string) bool { return p.declared[name] != nil })
	warn("These variables keep the type that they were made with, which is not the one declared now", retired)
	warn("A type that is declared again starts without methods, so these are gone", p.droppedMethods)
	for _, name := range slices.Sorted(maps.Keys(p.unnameable)) {
		found = append(found, unnameableAdvice(name, p.unnameable[name])+".")
	}
	return found
}
