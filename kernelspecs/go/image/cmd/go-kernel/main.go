// Command go-kernel is the process in which a session's cells run.
package main

import "kernelgate/live"

func main() {
	live.Main()
}
