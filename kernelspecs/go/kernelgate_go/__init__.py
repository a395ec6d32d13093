"""The Go kernel. It has each cell compiled, and loaded into the process that holds the variables.

The compiler's front end and that process are Go programs, built from `image/`. The comment on
`image/cmd/go-cell/main.go` explains how cells share their declarations.
"""
