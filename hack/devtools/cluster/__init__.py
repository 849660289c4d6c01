"""The test cluster: real Kubernetes, in namespaces with no route out.

Outside the namespaces, `__main__` orders the work: `programs` and `fixtures` fill the cache,
`lifecycle` starts and ends the cluster's init, and `addons` and `install` apply what runs in it.

Inside, the package `inner` is process 1. It sets up mounts and networks, then supervises the
control plane, the node and the mocks. When it ends, the kernel removes all of them.
"""
