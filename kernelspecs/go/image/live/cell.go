package live

import (
	"encoding/json"
	"fmt"
	"image"
	"os"
	"os/exec"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"kernelgate/display"
)

const (
	deadlockInterval = 500 * time.Millisecond
	maxFrames        = 100
)

// An outcome says how a cell ended.
type outcome struct {
	// Declared has the variables whose declarations the cell reached.
	Declared []string        `json:"declared,omitempty"`
	Result   json.RawMessage `json:"result,omitempty"`
	IsTrue   bool            `json:"is_true"`
	Panic    *string         `json:"panic,omitempty"`
	ExitCode int             `json:"exit_code"`
	// Frames are where it panicked or exited, innermost first, in cells' code alone.
	Frames []frame `json:"frames,omitempty"`
}

type frame struct {
	File     string `json:"file"`
	Line     int    `json:"line"`
	Function string `json:"function"`
}

var (
	statements func()
	current    outcome
	// cellGoroutine is 0 between cells.
	cellGoroutine atomic.Uint64
	deadlockTimer atomic.Pointer[time.Timer]
)

// Loaded is how a cell's library hands over its statements.
func Loaded(cell func()) {
	statements = cell
}

func runCell(libraries []string) {
	for _, library := range libraries {
		if err := load(library); err != nil {
			reply(map[string]string{"not_loaded": err.Error()})
			return
		}
	}
	current = outcome{}
	cellGoroutine.Store(runtime.KernelGoroutine())
	watchForDeadlock()
	returned := false
	defer func() {
		problem := recover()
		if problem != nil {
			message := fmt.Sprint(problem)
			current.Panic, current.Frames = &message, cellFrames()
		}
		finishCell()
		if !returned && problem == nil {
			// The cell called runtime.Goexit, so this goroutine is ending.
			go serve()
		}
	}()
	statements()
	returned = true
}

func finishCell() {
	cellGoroutine.Store(0)
	deadlockTimer.Load().Stop()
	reply(current)
}

// exitCell ends only the cell when its own goroutine calls os.Exit. That goroutine sleeps for ever,
// since os.Exit runs no deferred function.
func exitCell(code int) {
	if runtime.KernelGoroutine() == cellGoroutine.Load() {
		current.ExitCode, current.Frames = code&0xff, cellFrames()
		finishCell()
		go serve()
		stayExited()
	}
}

func stayExited() {
	select {}
}

// watchForDeadlock ends the process as the runtime would end a program. Ending only the cell would
// leave its remaining statements to run whenever a later cell unblocked them.
func watchForDeadlock() {
	deadlockTimer.Store(time.AfterFunc(deadlockInterval, func() {
		if cellGoroutine.Load() == 0 {
			return
		}
		if runtime.KernelDeadlocked() {
			println("fatal error: all goroutines are asleep - deadlock!")
			for _, stack := range cellStacks() {
				println("\n" + stack)
			}
			syscall.Exit(2)
		}
		watchForDeadlock()
	}))
}

// cellStacks has the stack of each goroutine that is in a cell's code, or was started there.
func cellStacks() []string {
	all := make([]byte, 16<<20)
	stacks := strings.Split(string(all[:runtime.Stack(all, true)]), "\n\n")
	return slices.DeleteFunc(stacks, func(stack string) bool {
		return !strings.Contains(stack, "\tcell-") || strings.Contains(stack, "live.stayExited")
	})
}

func cellFrames() (found []frame) {
	counters := make([]uintptr, maxFrames)
	frames := runtime.CallersFrames(counters[:runtime.Callers(0, counters)])
	for more := true; more; {
		var each runtime.Frame
		each, more = frames.Next()
		if file := path.Base(each.File); strings.HasPrefix(file, "cell-") {
			found = append(found, frame{file, each.Line, strings.TrimPrefix(each.Function, "main.")})
		}
	}
	return found
}

// Show makes the values of a cell's last expression its result.
func Show(values ...any) {
	current.IsTrue = len(values) == 1 && values[0] == true
	result := display.MakeData("text/plain", strings.TrimSuffix(fmt.Sprintln(values...), "\n"))
	if len(values) == 1 || len(values) == 2 && values[1] == nil {
		switch value := values[0].(type) {
		case display.Data:
			result = value
		case image.Image:
			result = display.Image(value)
		}
	}
	encoded, err := json.Marshal(result)
	must(err)
	current.Result = encoded
}

// ShowError is Show for a call that gives only an error, which is nothing to see when it is nil.
func ShowError(err error) {
	if err != nil {
		Show(err)
	}
}

// ShowWriteError is ShowError for a call such as fmt.Println, which also counts bytes.
func ShowWriteError[Count any](_ Count, err error) {
	ShowError(err)
}

// Shell runs a `$command` line.
func Shell(line string) {
	command := exec.Command("sh", "-c", line)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	must(command.Run())
}

// ChangeDirectory runs a `%cd` line.
func ChangeDirectory(directory string) {
	must(os.Chdir(directory))
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
