package live

import (
	"math/rand"
	randv2 "math/rand/v2"
	"runtime"
	"sync"
)

// A reseeding has 32 bytes for each kind of generator that is to start afresh. crypto/rand needs
// none, since it asks the system each time.
type reseeding struct {
	// Global is for the top-level functions of math/rand and math/rand/v2.
	Global []byte
	// Runtime is for hash seeds and the names of temporary files.
	Runtime []byte
}

func (seeds reseeding) apply() {
	if seeds.Global != nil {
		source := &sharedSource{generator: randv2.NewChaCha8([32]byte(seeds.Global))}
		rand.KernelUseSource(source)
		randv2.KernelUseSource(source)
	}
	if seeds.Runtime != nil {
		runtime.KernelReseed([32]byte(seeds.Runtime))
	}
}

// A sharedSource is one sequence for all goroutines. Go's own source has one for each thread, so a
// rollback would not repeat its values.
type sharedSource struct {
	lock      sync.Mutex
	generator *randv2.ChaCha8
}

func (source *sharedSource) Uint64() uint64 {
	source.lock.Lock()
	defer source.lock.Unlock()
	return source.generator.Uint64()
}

func (source *sharedSource) Int63() int64 {
	return int64(source.Uint64() >> 1)
}

// Seed is never called: rand.Seed replaces the global source with one of its own.
func (source *sharedSource) Seed(int64) {}
