// Command go-cell compiles one cell of a session to a shared library, which package live loads.
// It reads a request as JSON and writes the answer as JSON. It keeps no state of its own.
//
// A session is one Go package that grows. Its types, constants and functions are the package's
// declarations, and each cell's statements are the body of a function. For every cell, the whole
// package is checked again by go/types, and the compiler is given what is new.
//
// Three terms recur:
//
//   - A unit is one declaration, one variable, or a cell's statements, parsed as a file of its own.
//   - A symbol is the name that the compiler sees: the user's name and a marker, which is a hash of
//     what the name means. The dynamic linker unifies equal symbols, so an unchanged type is one
//     type in every cell, and a changed one is another. Markers are removed from the names that
//     reflection and stack traces show.
//   - A slot is a package variable that holds a function, the body of a method, or the address of
//     a variable. All code goes through slots, so it sees what later cells declare again.
package main

import (
	"encoding/json"
	"log"
	"os"
)

type request struct {
	Session session
	Code    string
	// Action is "compile", "complete" (Code is a name or a selector) or "is_complete".
	Action string
	// File is the name of the cell in positions, and Directory is where its library is built.
	File, Directory string
	// NewTypes makes the types that the cell declares differ from earlier ones of the same layout.
	NewTypes bool
}

func main() {
	asked := request{Session: newSession()}
	if err := json.NewDecoder(os.Stdin).Decode(&asked); err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(answer(asked)); err != nil {
		log.Fatal(err)
	}
}

func answer(asked request) any {
	switch asked.Action {
	case "is_complete":
		return split(asked.Code).closed
	case "complete":
		return complete(asked.Session, asked.Code)
	}
	return compile(asked)
}

func compile(asked request) *plan {
	pieces := split(expandCommands(asked.Code))
	if pieces.isProgram() {
		return &plan{IsProgram: true}
	}
	parsed, problems := parseCell(pieces, asked.File, asked.Session)
	if problems != nil {
		return &plan{Problems: problems}
	}
	checked := newProgram(asked.Session, parsed)
	if problems := checked.check(); problems != nil {
		return &plan{Problems: problems}
	}
	planned, source := checked.plan(asked.NewTypes)
	library, problems := build(asked.Directory, asked.File, source)
	if problems != nil {
		return &plan{Problems: problems}
	}
	planned.Libraries = append(planned.Libraries, library)
	return planned
}
