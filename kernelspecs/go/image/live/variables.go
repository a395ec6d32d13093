package live

import (
	"fmt"
	"reflect"
	"strings"
)

const previewElements = 8

var variables = map[string]reflect.Value{}

// Declared notes that a top-level variable now lives at this address.
func Declared(name string, address any) {
	variables[name] = reflect.ValueOf(address).Elem()
	current.Declared = append(current.Declared, name)
}

type description struct {
	Length  *int   `json:"length"`
	Preview string `json:"preview"`
}

// describe goes by each value's kind alone, so it calls no method of the user's.
func describe(names []string) map[string]description {
	described := map[string]description{}
	for _, name := range names {
		value := variables[name]
		var length *int
		switch value.Kind() {
		case reflect.Slice, reflect.Array, reflect.Map, reflect.String:
			size := value.Len()
			length = &size
		}
		described[name] = description{length, strings.TrimPrefix(preview(value, true), "…")}
	}
	return described
}

func preview(value reflect.Value, withElements bool) string {
	// A goroutine may shorten a slice meanwhile.
	defer func() { recover() }()
	switch kind := value.Kind(); {
	case kind == reflect.String:
		return fmt.Sprintf("%.100q", value.String())
	case kind == reflect.Bool:
		return fmt.Sprint(value.Bool())
	case value.CanInt():
		return fmt.Sprint(value.Int())
	case value.CanUint():
		return fmt.Sprint(value.Uint())
	case kind == reflect.Float32:
		return fmt.Sprint(float32(value.Float()))
	case kind == reflect.Float64:
		return fmt.Sprint(value.Float())
	case withElements && (kind == reflect.Slice || kind == reflect.Array):
		var elements []string
		for index := range min(value.Len(), previewElements) {
			elements = append(elements, preview(value.Index(index), false))
		}
		if value.Len() > previewElements {
			elements = append(elements, "…")
		}
		return fmt.Sprint(elements)
	}
	return "…"
}
