package main

// A session is what the cells so far have declared. The kernel keeps it between requests.
type session struct {
	// Imports maps names to import paths, and DotImports has the paths that were imported as ".".
	Imports    map[string]string `json:"imports"`
	DotImports []string          `json:"dot_imports"`

	Declarations []declaration       `json:"declarations"`
	Variables    map[string]variable `json:"variables"`
	// Names has the type of each function and constant, for listing.
	Names map[string]string `json:"names"`

	// Linked maps each marker to the source that declares its symbols.
	Linked map[string]string `json:"linked"`
	// Installed maps the slot of each function and method to a hash of the code that it holds.
	Installed map[string]string `json:"installed"`
	// Captured has the slots of the variables that some function or closure refers to.
	Captured map[string]bool        `json:"captured"`
	Types    map[string]*typeRecord `json:"types"`
}

// A declaration is a type, a function, a method or a group of constants.
type declaration struct {
	// Text refers to packages and variables by names that no later cell can shadow.
	Text string `json:"text"`
	File string `json:"file"`
	Line int    `json:"line"`
}

type variable struct {
	// Type is written like a declaration's text, LinkedType with symbols, and Shown for people.
	Type       string `json:"type"`
	LinkedType string `json:"linked_type"`
	Shown      string `json:"shown"`
	Marker     string `json:"marker"`
	// IsRetired says that a later cell changed the layout of its type, so it keeps LinkedType.
	IsRetired bool `json:"is_retired"`
}

type typeRecord struct {
	// Layout is a hash of the type without its methods, and Marker one with them.
	Layout string `json:"layout"`
	Marker string `json:"marker"`
	// Salt enters both, to set the type apart from an earlier one with the same text.
	Salt string `json:"salt"`
	// UsedWith has the variables, and the files of the code, that have run together with it.
	UsedWith map[string]bool `json:"used_with"`
}

func newSession() session {
	data := alias("kernelgate/display")
	show := "func Display(data " + data + ".Data) error { return " + data + ".Publish(data) }"
	return session{
		Imports:      map[string]string{"display": "kernelgate/display"},
		Declarations: []declaration{{show, generatedFile, 1}},
		Variables:    map[string]variable{},
		Linked:       map[string]string{},
		Installed:    map[string]string{},
		Captured:     map[string]bool{},
		Types:        map[string]*typeRecord{},
	}
}

// A plan is the answer to "compile". It has Problems, or IsProgram, or the rest.
type plan struct {
	Problems  []problem `json:"problems,omitempty"`
	IsProgram bool      `json:"is_program,omitempty"`

	// Libraries are to be loaded in this order. The last is the cell.
	Libraries []string `json:"libraries"`
	// Session holds once the cell is loaded. Each of Declares joins it when the cell gets there.
	Session  *session            `json:"session"`
	Declares map[string]variable `json:"declares"`
	// ChangedTypes keep their layout and get other methods. See holderQuery in package live.
	ChangedTypes []string `json:"changed_types"`
	Suspects     []string `json:"suspects"`
	// Touched has the top-level names that the cell declares or assigns to, in order.
	Touched  []touch  `json:"touched"`
	Warnings []string `json:"warnings"`
	// HidesValue says that the last expression has a value which is not shown.
	HidesValue bool `json:"hides_value"`
}

type touch struct {
	Name string `json:"name"`
	Line int    `json:"line"`
}

// A problem is a reason why a cell does not compile. Line is 0 if it has no place in the cell.
type problem struct {
	Line    int    `json:"line"`
	Message string `json:"message"`
}
