module kernelgate

go 1.24
