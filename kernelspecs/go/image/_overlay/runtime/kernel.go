// What the session kernel needs of the runtime's internals. build-kernel.sh adds this file to the
// package, so a Go release that changes those internals fails the build.

package runtime

import (
	"internal/goarch"
	"unsafe"
)

// KernelRegisterLibrary makes the shared library that was opened last a part of the program, and
// runs its initialisers.
func KernelRegisterLibrary() {
	modulesinit()
	typelinksinit()
	moduledataverify1(lastmoduledatap)
	shareItabs(lastmoduledatap)
	doInit(lastmoduledatap.inittasks)
}

// shareItabs points a library at the itabs in the runtime's table. Type assertions and == compare
// itabs by address, and the runtime may have made one for the same pair of types before the library
// brought its own. Precondition: the library is writable from its types to the end of its data.
func shareItabs(library *moduledata) {
	shared := make(map[uintptr]*itab)
	for _, own := range library.itablinks {
		// Generic code can bring an itab for a type that does not implement the interface.
		if tab := getitab(own.Inter, own.Type, true); tab != nil {
			// Type switches read the hash, which is 0 in an itab that the runtime made.
			tab.Hash = own.Hash
			shared[uintptr(unsafe.Pointer(own))] = tab
		}
	}
	for address := library.types; address < library.edata; address += goarch.PtrSize {
		word := (*uintptr)(unsafe.Pointer(address))
		if tab := shared[*word]; tab != nil {
			*word = uintptr(unsafe.Pointer(tab))
		}
	}
}

// KernelReseed gives every thread's generator a new seed. They are behind maphash.MakeSeed, the
// hashing of maps and the names of temporary files.
func KernelReseed(seed [32]byte) {
	world := stopTheWorld(stwUnknown)
	lock(&globalRand.lock)
	globalRand.state.Init(seed)
	unlock(&globalRand.lock)
	for thread := allm; thread != nil; thread = thread.alllink {
		mrandinit(thread)
	}
	startTheWorld(world)
}

// KernelGoroutine identifies the calling goroutine.
func KernelGoroutine() uint64 {
	return getg().goid
}

// KernelDeadlocked reports whether every goroutine but the caller waits for another, with no timer
// set. The runtime's own check is off in a program that uses cgo.
func KernelDeadlocked() bool {
	caller, stuck := getg(), true
	world := stopTheWorld(stwUnknown)
	forEachG(func(gp *g) {
		if status := readgstatus(gp); gp != caller && status != _Gdead && !isSystemGoroutine(gp, false) {
			stuck = stuck && status == _Gwaiting && waitsForGoroutine(gp.waitreason)
		}
	})
	for _, pp := range allp {
		stuck = stuck && int32(len(pp.timers.heap)) == pp.timers.zombies.Load()
	}
	startTheWorld(world)
	return stuck
}

func waitsForGoroutine(reason waitReason) bool {
	switch reason {
	case waitReasonChanReceive, waitReasonChanReceiveNilChan, waitReasonChanSend,
		waitReasonChanSendNilChan, waitReasonSelect, waitReasonSelectNoCases, waitReasonCoroutine,
		waitReasonSyncCondWait, waitReasonSyncWaitGroupWait:
		return true
	}
	return reason.isMutexWait()
}
