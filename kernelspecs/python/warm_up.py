# This runs as a silent cell before a template is saved, so it must define no name.
__import__("kernelgate_python.clones").clones.warm_up()
