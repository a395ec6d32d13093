package os

// BeforeExit is the first thing that Exit calls in a session's kernel.
var BeforeExit = func(code int) {}
