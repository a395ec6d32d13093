// Package live is the process that holds a session's variables. It loads each compiled cell and
// runs it. Its exported functions are for the code that go-cell generates.
//
// The Python half of the kernel, kernelgate_go, sends it one request at a time as a line of JSON.
package live

import (
	"encoding/json"
	"os"
	"runtime/debug"
	"strconv"
	"sync"
	"syscall"

	"kernelgate/display"
)

// A request has one field set.
type request struct {
	// Run has the libraries to open, in order. The last is a cell, which is then run.
	Run       []string
	Describe  []string
	Holders   *holderQuery
	Reseed    *reseeding
	Setenv    map[string]*string
	Situation bool
}

var (
	requests *json.Decoder
	replies  *os.File
	sending  sync.Mutex
)

// Main answers requests on the socket whose descriptor is the program's argument.
func Main() {
	descriptor, _ := strconv.Atoi(os.Args[1])
	syscall.CloseOnExec(descriptor)
	replies = os.NewFile(uintptr(descriptor), "kernel")
	requests = json.NewDecoder(replies)
	os.Args = []string{"main"}
	os.BeforeExit = exitCell
	display.Publish = func(data display.Data) error { return send("display", data) }
	// Endless recursion then ends as a stack overflow, before it has filled the default memory.
	debug.SetMaxStack(256 << 20)
	serve()
}

// serve runs cells on its own goroutine, so that a cell counts no goroutine but those it started.
func serve() {
	for {
		var asked request
		if requests.Decode(&asked) != nil {
			syscall.Exit(0)
		}
		switch {
		case asked.Run != nil:
			runCell(asked.Run)
		case asked.Holders != nil:
			holders := findHolders(*asked.Holders)
			// The search remembers every pointer that it has followed.
			debug.FreeOSMemory()
			reply(holders)
		case asked.Reseed != nil:
			asked.Reseed.apply()
			reply(nil)
		case asked.Setenv != nil:
			setEnvironment(asked.Setenv)
			reply(nil)
		case asked.Situation:
			directory, _ := os.Getwd()
			reply(map[string]any{"directory": directory, "environment": os.Environ()})
		default:
			reply(describe(asked.Describe))
		}
	}
}

func setEnvironment(values map[string]*string) {
	for name, value := range values {
		if value == nil {
			os.Unsetenv(name)
		} else {
			os.Setenv(name, *value)
		}
	}
}

func reply(value any) {
	if err := send("reply", value); err != nil {
		panic(err)
	}
}

func send(kind string, value any) error {
	sending.Lock()
	defer sending.Unlock()
	return json.NewEncoder(replies).Encode(map[string]any{kind: value})
}
