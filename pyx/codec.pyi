# Nothing here is visible to Python; codec.pxd has the interface.
