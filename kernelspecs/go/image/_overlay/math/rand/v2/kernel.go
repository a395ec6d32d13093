package rand

// KernelUseSource makes the top-level functions draw from source, which must be safe for
// concurrent use.
func KernelUseSource(source Source) {
	globalRand = New(source)
}
