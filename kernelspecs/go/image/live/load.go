package live

// #include <dlfcn.h>
// #include <stdlib.h>
//
// static const char *open_library(const char *path) {
// 	return dlopen(path, RTLD_NOW | RTLD_GLOBAL) ? NULL : dlerror();
// }
import "C"

import (
	"errors"
	"runtime"
	"unsafe"
)

var opened = map[string]bool{"/opt/go-kernel/libbase.so": true}

// load adds a shared library to the process. Where several define a type or a slot, the dynamic
// linker gives them all the first one, and that is how cells share them.
// Precondition: the libraries that it depends on are loaded.
func load(path string) error {
	if opened[path] {
		return nil
	}
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	if problem := C.open_library(name); problem != nil {
		return errors.New(C.GoString(problem))
	}
	opened[path] = true
	runtime.KernelRegisterLibrary()
	return nil
}
