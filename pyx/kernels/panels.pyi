# Nothing here is visible to Python; panels.pxd has the interface.
