"""Languages, the host's end of the relay, and the supply of kernels: templates and warm pools."""
