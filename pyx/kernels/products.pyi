# Nothing here is visible to Python; products.pxd has the interface.
