# Nothing here is visible to Python; planes.pxd has the interface.
