package main

import (
	"fmt"
	"go/scanner"
	"go/token"
	"regexp"
	"slices"
	"strings"
)

// meaningfulDirective matches the comments that would change what a program does.
var meaningfulDirective = regexp.MustCompile(`^//go:(debug|embed|linkname|uintptrescapes)\b`)

// A piece is one top-level declaration of a cell, or the statements between two.
type piece struct {
	// keyword is token.ILLEGAL for statements.
	keyword token.Token
	// name is the token after the keyword.
	name string
	text string
	line int
}

type pieces struct {
	all []piece
	// closed says that every bracket, comment and raw string ends.
	closed bool
	// problems has each bracket that closes nothing, and each directive that would be ignored.
	problems []problem
	lastLine int
}

type lexeme struct {
	token        token.Token
	text         string
	offset, line int
}

// scan takes any text. Finding mistakes is the parser's job.
func scan(source string) (found []lexeme, closed bool) {
	closed = true
	file := token.NewFileSet().AddFile("", -1, len(source))
	var lexer scanner.Scanner
	lexer.Init(file, []byte(source), func(_ token.Position, message string) {
		closed = closed && message != "raw string literal not terminated" && message != "comment not terminated"
	}, scanner.ScanComments)
	for {
		position, kind, text := lexer.Scan()
		if kind == token.EOF {
			return found, closed
		}
		if text == "" || kind == token.SEMICOLON {
			text = kind.String()
		}
		found = append(found, lexeme{kind, text, file.Offset(position), file.PositionFor(position, false).Line})
	}
}

// words gives each identifier of some source once.
func words(source string) (found []string) {
	lexemes, _ := scan(source)
	for _, each := range lexemes {
		if each.token == token.IDENT {
			found = append(found, each.text)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// normalized is source without its comments and layout.
func normalized(source string) string {
	var text strings.Builder
	lexemes, _ := scan(source)
	lexemes = slices.DeleteFunc(lexemes, func(each lexeme) bool { return each.token == token.COMMENT })
	for index, each := range lexemes {
		isOptional := each.token == token.SEMICOLON && index+1 < len(lexemes) && lexemes[index+1].token == token.RBRACE
		if !isOptional {
			text.WriteString(each.text + " ")
		}
	}
	return text.String()
}

// expandCommands turns a cell's leading `$command` and `%cd` lines into Go.
func expandCommands(code string) string {
	lines := strings.Split(strings.TrimPrefix(code, "\ufeff"), "\n")
	for index, line := range lines {
		line = strings.TrimSpace(line)
		if command, found := strings.CutPrefix(line, "$"); found {
			lines[index] = fmt.Sprintf("%s.Shell(%q)", alias(livePackage), command)
		} else if directory, found := strings.CutPrefix(line, "%cd "); found {
			lines[index] = fmt.Sprintf("%s.ChangeDirectory(%q)", alias(livePackage), strings.TrimSpace(directory))
		} else if line != "" {
			break
		}
	}
	return strings.Join(lines, "\n")
}

func split(code string) pieces {
	lexemes, closed := scan(code)
	result := pieces{lastLine: strings.Count(strings.TrimRight(code, " \t\r\n"), "\n") + 1}
	var outer []lexeme // The tokens of the current statement that are in no bracket.
	start, depth := 0, 0
	finish := func(end int) {
		next := piece{keyword: keywordOf(outer), line: outer[0].line}
		if last := len(result.all) - 1; last >= 0 && next.keyword == token.ILLEGAL && result.all[last].keyword == token.ILLEGAL {
			result.all[last].text = code[start:end]
			return
		}
		if start = outer[0].offset; len(outer) > 1 {
			next.name = outer[1].text
		}
		next.text = code[start:end]
		result.all = append(result.all, next)
	}
	for _, each := range lexemes {
		switch {
		case each.token == token.COMMENT:
			if directive := meaningfulDirective.FindString(each.text); directive != "" {
				result.problems = append(result.problems, problem{each.line, directive + " does not work in a cell"})
			}
		case depth == 0 && each.token == token.SEMICOLON:
			if outer != nil {
				finish(each.offset)
			}
			outer = nil
		case each.token == token.RPAREN || each.token == token.RBRACK || each.token == token.RBRACE:
			if depth > 0 {
				depth--
			} else {
				result.problems = append(result.problems, problem{each.line, "syntax error: a bracket closes nothing"})
			}
		default:
			if depth == 0 {
				outer = append(outer, each)
			}
			if each.token == token.LPAREN || each.token == token.LBRACK || each.token == token.LBRACE {
				depth++
			}
		}
	}
	if outer != nil {
		finish(len(code))
	}
	result.closed = closed && depth == 0
	return result
}

func keywordOf(outer []lexeme) token.Token {
	is := func(index int, kind token.Token) bool { return index < len(outer) && outer[index].token == kind }
	switch first := outer[0].token; first {
	case token.PACKAGE, token.IMPORT, token.CONST, token.TYPE, token.VAR:
		return first
	case token.FUNC:
		// A statement may begin with a function literal, which has no name.
		if is(1, token.IDENT) || is(2, token.IDENT) && is(3, token.LPAREN) {
			return first
		}
	}
	return token.ILLEGAL
}

func (p pieces) isProgram() bool {
	declares := func(keyword token.Token) func(piece) bool {
		return func(each piece) bool { return each.keyword == keyword && each.name == "main" }
	}
	return slices.IndexFunc(p.all, declares(token.PACKAGE)) == 0 && slices.ContainsFunc(p.all, declares(token.FUNC))
}
