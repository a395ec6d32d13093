__import__("kernelgate_python.clones").clones.warm_up()
